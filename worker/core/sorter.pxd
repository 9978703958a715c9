cimport cython

from kafkasup.worker.core.jobs cimport Job

cdef object ONE_LANE

@cython.final
cdef class Sorter:
    cdef readonly object backlog, lanes, batch_wait
    cdef readonly double batch_due
    cdef readonly bint is_one_lane, is_full
    cdef object _choose, _ledger
    cdef dict _branches, _histories
    cdef set _unordered
    cdef long long _only_route

    @cython.locals(job=Job, jobs=list, route="long long", is_alone=bint)
    cpdef long long let_in(self, long long most, double now)
