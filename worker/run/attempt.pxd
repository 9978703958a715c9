cimport cython

from kafkasup.worker.run.keyed cimport Keyed

cdef long long FRAMING_BYTES
cdef object Output

cdef class _Attempt:
    cdef readonly list _sent
    cdef readonly object _shared, _destinations
    cdef public Keyed _keyed
    cdef readonly bint _has_ended
    cdef readonly long long _room_bytes

    cdef _begin(self, shared, destinations)
    cpdef Keyed _state(self)
    cdef _end(self, bint has_succeeded)

@cython.locals(own=_Attempt)
cdef _Attempt _begun(context, destinations)
