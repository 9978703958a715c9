cimport cython

@cython.final
cdef class Job:
    cdef readonly long long offset, size, route, attempt, time
    cdef readonly object message, value, lane, cell, history
    cdef readonly list batch, effects

    cpdef Job fill(self, message, value, long long offset, lane, long long size)
    cpdef Job enter(self, cell)
    cpdef Job at(self, long long time)
    cpdef Job assign(self, long long route, lane, history)
    cpdef succeeded(self, list effects)

@cython.locals(job=Job, size="long long")
cpdef long long bytes_of(list jobs)
@cython.locals(job=Job, effects=list)
cpdef list effects_of(list jobs)
@cython.locals(job=Job)
cpdef list messages_of(list jobs)
