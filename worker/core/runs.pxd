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
    cdef readonly bint is_behind_effects, is_wide, is_split
    cdef list _unstarted

    cpdef Job pop(self)
    cpdef succeeded(self, Job job, list effects)
    cpdef Run split(self, double now)
    cpdef join(self, Run other)
