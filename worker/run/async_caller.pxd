cimport cython

from kafkasup.worker.core.jobs cimport Job
from kafkasup.worker.core.runs cimport Run
from kafkasup.worker.run.caller cimport Caller
from kafkasup.worker.run.wide_runs cimport WideRuns

cdef object DROP, IN_RECORD

@cython.final
cdef class AsyncCaller:
    cdef readonly double since
    cdef long long _calls_left, _turns_seen
    cdef Caller _caller
    cdef WideRuns _wide
    cdef Run _run
    cdef object _cut_off
    cdef readonly object row

    @cython.locals(job=Job, began=double)
    cdef _end(self, Run run, outcome)
