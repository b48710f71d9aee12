#include <Python.h>

int compute(void);

static PyObject *answer(PyObject *self, PyObject *args) { return PyLong_FromLong(compute()); }

static PyMethodDef methods[] = {{"answer", answer, METH_NOARGS, "Runs the kernel."}, {NULL}};
static struct PyModuleDef module = {PyModuleDef_HEAD_INIT, "example", NULL, -1, methods};

PyMODINIT_FUNC PyInit_example(void) { return PyModule_Create(&module); }
