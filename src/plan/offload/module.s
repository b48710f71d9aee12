/* The device code of one module of clang, in the sections that nvlink reads. It is data alone, so
   it suits every processor. cudald fills in the words between at signs. */
.section __nv_relfatbin, "a", %progbits
.balign 8
.Lfatbin:
@FATBIN@

.section __nv_module_id, "a", %progbits
.asciz "@ID@"

.section .nvFatBinSegment, "aw", %progbits
.balign 8
.globl __fatbinwrap@ID@
.type __fatbinwrap@ID@, %object
.size __fatbinwrap@ID@, 24
__fatbinwrap@ID@:
.4byte @WRAPPER_MAGIC@, 1
.8byte .Lfatbin, 0

.section .note.GNU-stack, "", %progbits
