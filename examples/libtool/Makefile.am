# The shared library links without complaint, and then the program fails to.
lib_LTLIBRARIES = libanswer.la
libanswer_la_SOURCES = library.c
libanswer_la_LIBADD = -L$(abs_srcdir)/../common -lvendor -lcudart_static -lstdc++ -ldl -lrt -lpthread

bin_PROGRAMS = app
app_SOURCES = main.c
app_LDADD = libanswer.la
app_LDFLAGS = -no-install
