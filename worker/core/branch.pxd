cimport cython

from kafkasup.worker.core.jobs cimport Job

@cython.final
cdef class Branch:
    cdef readonly object handler, ready
    cdef readonly list held
    cdef readonly long long ready_jobs
    cdef readonly bint is_shared

    cpdef make_ready(self, list group, bint is_urgent)
    @cython.locals(jobs=list, group=list)
    cpdef list take(self, long long length)
    @cython.locals(group=list)
    cpdef list take_wide(self, long long width)

@cython.locals(first=Job)
cdef bint _is_fresh(list group)
