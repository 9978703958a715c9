cimport cython

from kafkasup.worker.core.jobs cimport Job
from kafkasup.worker.run.attempt cimport _Attempt
from kafkasup.worker.run.caller cimport Caller
from kafkasup.worker.run.keyed cimport Keyed

cdef long long FRAMING_BYTES, MOST_ENTRY_BYTES
cdef object OF_KEY, Window

@cython.final
cdef class StateSteps:
    cdef object _handler, _layout, _context
    cdef long long _input_time
    cdef bint _is_for_timers, _has_clock

    cdef list _calls_for(self, record)
    @cython.locals(caller=Caller, job=Job, keyed=Keyed, time="long long")
    cdef list _of_record(self, record)
    @cython.locals(most_bytes="long long")
    cdef _close(self, _Attempt attempt, Keyed keyed, given)
