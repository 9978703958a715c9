cimport cython

from kafkasup.worker.core.jobs cimport Job

cdef long long GROUP_BITS, HOLES_BYTES, _FRONTIER, _BATCHES, _NEXT_GROUP_BYTES

@cython.final
cdef class Cells:
    cdef long long[::1] _words

    @cython.locals(cell="long long")
    cpdef finish(self, Job job)
    @cython.locals(cell="long long")
    cpdef bint is_finished(self, Job job)

@cython.final
cdef class Ledger:
    cdef readonly object words, inherited
    cdef readonly Cells cells
    cdef object _grow
    cdef list _free
    cdef long long _spent_bytes, _last_group, _recount_at_unfinished, _crowded_above

    @cython.locals(job=Job, words="long long[::1]", cell="long long")
    cpdef list admit(self, waiting, long long most)
    @cython.locals(job=Job)
    cpdef finish(self, list jobs)
    @cython.locals(job=Job, words=list)
    cpdef progress(self, frontier=*, cleared=*)
    @cython.locals(group="long long")
    cpdef bint has_room(self, long long offset)
    @cython.locals(words="long long[::1]", cell="long long", holes="long long", last="long long", mark="long long")
    cdef _recount(self)
    cdef long long _unfinished(self)
    cdef long long _cost(self, long long group)
