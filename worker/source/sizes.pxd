cimport cython

cimport kafkasup.worker.app.garbage as garbage
from kafkasup.worker.core.jobs cimport Job

cdef object call

@cython.locals(size="long long")
cpdef list measured(list messages, long long most_records=*, long long most_bytes=*)
cdef _headers_of(message, read)
