cdef extern from "Python.h":
    void PyObject_GC_UnTrack(void *)
    bint PyObject_IS_GC(object)

cdef inline void pass_over(object thing) noexcept:
    if PyObject_IS_GC(thing):
        PyObject_GC_UnTrack(<void *> thing)
