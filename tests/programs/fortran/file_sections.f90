! Without descriptors, a nonblocking call gets a copy of a section that lasts only as long as the call.
program file_sections
   use mpi
   implicit none
   integer, parameter :: n = 1000000
   integer(MPI_OFFSET_KIND), parameter :: start = 0
   integer, allocatable :: written(:), found(:)
   integer :: file, request, ierror, i
   character(10), parameter :: representations(2) = ['native    ', 'external32']

   call MPI_Init(ierror)
   allocate (written(2*n), found(2*n))
   do i = 1, 2*n
      written(i) = i
   end do
   call MPI_File_open(MPI_COMM_SELF, 'data', MPI_MODE_CREATE + MPI_MODE_RDWR, MPI_INFO_NULL, file, ierror)
   do i = 1, 2
      found = 0
      call MPI_File_set_view(file, start, MPI_INTEGER, MPI_INTEGER, representations(i), MPI_INFO_NULL, ierror)
      call MPI_File_iwrite_at(file, start, written(::2), n, MPI_INTEGER, request, ierror)
      call MPI_Wait(request, MPI_STATUS_IGNORE, ierror)
      call MPI_File_iread_at(file, start, found(::2), n, MPI_INTEGER, request, ierror)
      call MPI_Wait(request, MPI_STATUS_IGNORE, ierror)
      if (any(found(::2) /= written(::2))) error stop 'the sections differ'
   end do
   call MPI_File_close(file, ierror)
   call MPI_Finalize(ierror)
   deallocate (written, found)
end program
