cimport cython

cimport kafkasup.worker.app.garbage as garbage
from kafkasup.worker.core.jobs cimport Job
from kafkasup.worker.core.runs cimport Run

cdef long long BEYOND, FAILED, LOAN, PROCESSED, RUNNING, TIMEOUT_MS, TOKEN, _RUN_OUTPUT_BYTES
cdef double _AT_ONCE, _QUICK_S
cdef list FORKED
cdef object BOUNDS_S, FetchedRecord, Result, bisect_left

@cython.final
cdef class Caller:
    cdef Run _run
    cdef readonly Job job
    cdef object _call, _now, _batch
    cdef list _timings, _outputs
    cdef long long _route, _returned, _dropped, _handled, _slow_calls, _sent_bytes
    cdef readonly double began, last
    cdef double _until, _longest_s
    cdef long long[::1] _row
    cdef readonly object seat, row, context, shard
    cdef object _counts, _try_alone, _inherited
    cdef dict _inherited_calls
    cdef list _calls, _handlers

    @cython.locals(token="long long")
    cpdef place(self, origin)
    cpdef begin(self, Run run)
    cpdef next(self)
    cpdef end(self, outcome)
    @cython.locals(now=double, records="long long")
    cdef _succeeded(self, Run run, Job job)
    cdef list _take_effects(self, Job job)
