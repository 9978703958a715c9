cimport cython

from kafkasup.worker.core.branch cimport Branch
from kafkasup.worker.core.jobs cimport Job

@cython.final
cdef class Lanes:
    cdef dict _branches, _holders, _behind

    @cython.locals(first=Job, branch=Branch)
    cpdef add(self, list jobs)
    @cython.locals(job=Job)
    cpdef free(self, list done, Job kept, list unstarted)
    @cython.locals(job=Job, branch=Branch, waiting=list, route="long long", length="long long", room="long long")
    cdef list _grouped(self, list jobs, bint is_put_back)
    @cython.locals(job=Job)
    cdef _put_back(self, Job kept, list unstarted)
    @cython.locals(first=Job, branch=Branch)
    cdef _move_up(self, lane)
    @cython.locals(job=Job, last=Job, waiting=list)
    cdef _lengthen(self, list group, long long length)
