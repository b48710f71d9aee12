int compute(void);

int library_answer(void) { return compute(); }
