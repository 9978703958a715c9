cimport cython

from kafkasup.worker.core.runs cimport Run

@cython.final
cdef class _Returned:
    cdef readonly Run run
    cdef readonly long long dropped
    cdef readonly double took_s

    cdef add(self, Run run, result)

@cython.final
cdef class WideRuns:
    cdef object _now, _settle_soon
    cdef Run _run
    cdef dict _returned

    cpdef Run next(self)
    @cython.locals(returned=_Returned)
    cpdef succeeded(self, Run run, result)
