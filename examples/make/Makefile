# Four ways in which Makefiles link. None of them does the device link that libvendor.a needs.
COMMON = ../common
VENDOR = $(COMMON)/libvendor.a
LDLIBS = -L$(COMMON) -lvendor -lcudart_static -ldl -lrt -lpthread

app: main-c.o $(VENDOR)
	$(CC) $(LDFLAGS) $< $(LDLIBS) -lstdc++ -o $@

# $(LD) with a compiler driver's flags, as in many Fortran and C++ codes.
ifeq ($(origin LD),default)
app-cxx: LD = g++
app-fortran: LD = gfortran
endif

app-cxx: main-cxx.o $(VENDOR)
	$(LD) -O2 -pthread $(LDFLAGS) $< $(LDLIBS) -o $@

app-fortran: main-fortran.o $(VENDOR)
	$(LD) $(LDFLAGS) $< $(LDLIBS) -lstdc++ -o $@

# $(LD) with ld's own flags.
libanswer.so: $(VENDOR)
	$(LD) -shared -soname $@ -u compute $(shell $(CC) -print-file-name=crtbeginS.o) \
	  $(LDLIBS) $(shell $(CC) -print-file-name=libstdc++.so) -lc $(shell $(CC) -print-file-name=crtendS.o) -o $@

app-shared: main-c.o libanswer.so
	$(CC) $^ -Wl,-rpath,'$$ORIGIN' -o $@

main-c.o: $(COMMON)/main.c
	$(CC) $(CFLAGS) -c $< -o $@

main-cxx.o: $(COMMON)/main.cpp
	$(CXX) $(CXXFLAGS) -c $< -o $@

main-fortran.o: $(COMMON)/main.f90
	gfortran $(FFLAGS) -c $< -o $@

$(VENDOR):
	$(MAKE) -C $(COMMON)

clean:
	$(RM) *.o *.a *.so app app-*

.PHONY: clean
