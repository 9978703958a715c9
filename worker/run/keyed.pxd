cimport cython

cdef long long TIMED
cdef object changed, to_json

@cython.final
cdef class Keyed:
    cdef readonly object value
    cdef object _layout, _state, _before, _data
    cdef dict _timers
    cdef long long _time, _since, _expires, _closes
    cdef bint _is_assigned

    cpdef Keyed open(self, layout, before, long long time, long long since)
    cpdef assign(self, value)
    cpdef close_at(self, long long due)
    cpdef change(self)

cdef _decoded(state, data)
cdef _encoded(state, value)
cdef _check_fit(state, data, value)
