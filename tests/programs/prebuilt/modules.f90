! What a Fortran program takes from its MPI's library besides the routines. It is built against each, and runs on two ranks.
module callbacks
   use mpi_f08
   use iso_c_binding
   implicit none
   integer :: deleted = 0
contains
   subroutine expect(good, what)
      logical, intent(in) :: good
      character(*), intent(in) :: what
      if (.not. good) error stop 'wrong: '//what
   end subroutine

   subroutine multiply(in, inout, count, datatype)
      type(c_ptr), value :: in, inout
      integer :: count
      type(MPI_Datatype) :: datatype
      integer, pointer :: a(:), b(:)
      call expect(datatype == MPI_INTEGER, 'the datatype of an operation')
      call c_f_pointer(in, a, [count])
      call c_f_pointer(inout, b, [count])
      b = a*b
   end subroutine

   subroutine forget(comm, key, value, state, ierror)
      type(MPI_Comm) :: comm
      integer :: key, ierror
      integer(MPI_ADDRESS_KIND) :: value, state
      if (comm == MPI_COMM_WORLD .and. key /= MPI_KEYVAL_INVALID) deleted = int(value + state)
      ierror = MPI_SUCCESS
   end subroutine

   integer function bits(anything)
      class(*), intent(in) :: anything
      class(*), allocatable :: copy
      allocate (copy, source=anything)
      bits = storage_size(copy)
   end function
end module

subroutine with_integers(other)
   use mpi
   use callbacks, only: expect
   implicit none
   integer :: other, got, status(MPI_STATUS_SIZE), request(1), count, file, graph, ierror, length
   character(MPI_MAX_OBJECT_NAME) :: name
   call MPI_Irecv(got, 1, MPI_INTEGER, MPI_ANY_SOURCE, 4, MPI_COMM_WORLD, request(1), ierror)
   call MPI_Send(other, 1, MPI_INTEGER, other, 4, MPI_COMM_WORLD, ierror)
   call MPI_Waitany(1, request, count, status, ierror)
   call expect(count == 1 .and. request(1) == MPI_REQUEST_NULL .and. status(MPI_SOURCE) == other, 'a request')
   call MPI_Get_count(status, MPI_INTEGER, count, ierror)
   call expect(count == 1, 'a status')
   call MPI_Type_get_name(MPI_DOUBLE_PRECISION, name, length, ierror)
   call expect(name == 'MPI_DOUBLE_PRECISION', 'a name')
   call MPI_File_open(MPI_COMM_WORLD, 'data', MPI_MODE_CREATE + MPI_MODE_RDWR + MPI_MODE_DELETE_ON_CLOSE, &
                      MPI_INFO_NULL, file, ierror)
   call MPI_File_write_ordered(file, other, 1, MPI_INTEGER, MPI_STATUS_IGNORE, ierror)
   call MPI_File_close(file, ierror)
   call expect(ierror == MPI_SUCCESS .and. file == MPI_FILE_NULL, 'a file')
   call MPI_Dist_graph_create_adjacent(MPI_COMM_WORLD, 1, [other], MPI_UNWEIGHTED, 1, [other], MPI_UNWEIGHTED, &
                                       MPI_INFO_NULL, .false., graph, ierror)
   call MPI_Topo_test(graph, count, ierror)
   call expect(count == MPI_DIST_GRAPH, 'a topology')
   call MPI_Comm_free(graph, ierror)
end subroutine

program modules
   use callbacks
   implicit none
   type(MPI_Comm) :: copy
   type(MPI_Op) :: op
   type(MPI_Status) :: status
   integer :: rank, numbers(2), got(2), key, bytes
   integer(MPI_ADDRESS_KIND) :: value
   logical :: flag
   call MPI_Init()
   call MPI_Comm_rank(MPI_COMM_WORLD, rank)
   call with_integers(1 - rank)

   numbers = [2, 5] + rank
   call MPI_Op_create(multiply, .true., op)
   call MPI_Allreduce(MPI_IN_PLACE, numbers, 2, MPI_INTEGER, op, MPI_COMM_WORLD)
   call MPI_Op_free(op)
   call expect(all(numbers == [6, 30]) .and. op == MPI_OP_NULL, 'MPI_IN_PLACE')
   call MPI_Sendrecv(numbers, 2, MPI_INTEGER, 1 - rank, 1, got, 2, MPI_INTEGER, 1 - rank, 1, MPI_COMM_WORLD, status)
   call MPI_Recv(got, 2, MPI_INTEGER, MPI_PROC_NULL, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE)
   call expect(status%MPI_SOURCE == 1 - rank .and. MPI_STATUS_IGNORE%MPI_TAG == 0, 'the statuses')

   call MPI_Comm_create_keyval(MPI_COMM_DUP_FN, forget, key, 1_MPI_ADDRESS_KIND)
   call MPI_Comm_set_attr(MPI_COMM_WORLD, key, 41_MPI_ADDRESS_KIND)
   call MPI_Comm_dup(MPI_COMM_WORLD, copy)
   call MPI_Comm_get_attr(copy, key, value, flag)
   call MPI_Comm_delete_attr(MPI_COMM_WORLD, key)
   call expect(flag .and. value == 41 .and. deleted == 42 .and. copy /= MPI_COMM_WORLD, 'an attribute')
   call MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_TAG_UB, value, flag)
   call expect(flag .and. value == huge(0), 'MPI_TAG_UB')
   call MPI_Sizeof(numbers, bytes)
   call expect(bytes == 4 .and. bits(copy) == 32 .and. PMPI_Wtime() > 0, 'the procedures of the module')
   call MPI_Comm_free(copy)
   call MPI_Finalize()
end program
