cimport cython

from kafkasup.worker.core.jobs cimport Job
from kafkasup.worker.core.ledger cimport Cells

@cython.final
cdef class Run:
    cdef readonly object origin
    cdef readonly list jobs
    cdef readonly Cells cells
    cdef readonly long long route, thread, loan
    cdef readonly double since, until
    cdef readonly bint is_behind_effects, is_wide
    cdef list _unstarted

    cpdef Job pop(self)
    cpdef succeeded(self, Job job, list effects)
    @cython.locals(run=Run)
    cpdef Run part(self, Job job, double since)
    cpdef join(self, Run wide, Job job)
