cimport cython

from kafkasup.worker.core.jobs cimport Job
from kafkasup.worker.core.runs cimport Run

@cython.final
cdef class _Returned:
    cdef readonly Run run
    cdef readonly long long dropped
    cdef readonly double took_s

    cdef count(self, result)

@cython.final
cdef class WideRuns:
    cdef readonly long long turns
    cdef object _settle_soon
    cdef Run _run
    cdef dict _returned

    cpdef Run next(self, double now)
    @cython.locals(returned=_Returned)
    cpdef succeeded(self, Run wide, Job job, double since, result)
