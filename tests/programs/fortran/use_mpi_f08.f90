! The module mpi_f08. The argument names a scenario.
module scenarios
    use, intrinsic :: iso_c_binding
    use mpi_f08
    implicit none
    integer :: rank, ranks, left, right
    type(MPI_Comm), parameter :: world = MPI_COMM_WORLD
contains
    include 'check.inc'

    function grid(owner)
        integer, intent(in) :: owner
        integer :: grid(6, 5), i
        grid = reshape([(100 * owner + i, i = 1, 30)], [6, 5])
    end function

    subroutine add(invec, inoutvec, len, datatype)
        type(c_ptr), value :: invec, inoutvec
        integer(MPI_COUNT_KIND) :: len
        type(MPI_Datatype) :: datatype
        integer, pointer :: a(:), b(:)
        call c_f_pointer(invec, a, [len])
        call c_f_pointer(inoutvec, b, [len])
        if (datatype == MPI_INTEGER) b = a + b
    end subroutine

    subroutine types()
        type(MPI_Request) :: requests(2)
        type(MPI_Status) :: statuses(2)
        type(MPI_Datatype) :: huge_type
        type(MPI_Op) :: op
        type(c_ptr) :: address
        class(*), allocatable :: anything
        integer(MPI_COUNT_KIND) :: count
        integer, target :: pool(50)
        integer, asynchronous :: got, sent
        integer :: size, code

        sent = rank
        call MPI_Irecv(got, 1_MPI_COUNT_KIND, MPI_INTEGER, left, 5, world, requests(1))
        call PMPI_Isend(buf=sent, count=1, datatype=MPI_INTEGER, dest=right, tag=5, comm=world, request=requests(2))
        call check(all(requests /= MPI_REQUEST_NULL), 'handles compare element by element')
        call MPI_Waitall(2, requests, statuses)
        call MPI_F_sync_reg(got)
        call MPI_Get_count(statuses(1), MPI_INTEGER, count)
        call check(got == left .and. statuses(1)%MPI_SOURCE == left .and. count == 1, 'a status')

        call MPI_Type_contiguous(2_MPI_COUNT_KIND**33, MPI_BYTE, huge_type)
        call MPI_Type_size(huge_type, count)
        call MPI_Type_size(huge_type, size)
        call check(count == 2_MPI_COUNT_KIND**33 .and. size == MPI_UNDEFINED, 'both forms of a generic')
        call MPI_Op_create_c(add, .true., op)
        got = 1
        call MPI_Allreduce(MPI_IN_PLACE, got, 1, MPI_INTEGER, op, world)
        call check(got == ranks, 'an operation with a large count')

        call MPI_Buffer_attach(pool, 200)
        call MPI_Buffer_detach(address, size)
        call check(c_associated(address, c_loc(pool)), 'detaching gives the address')
        allocate(anything, source=world)
        select type (anything)
        type is (integer); error stop 'a handle is no integer'
        end select
        call MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN)
        call MPI_Barrier(MPI_COMM_NULL)
        call MPI_Barrier(MPI_COMM_NULL, code)
        call check(code /= MPI_SUCCESS, 'ierror may be left out')
        call check(MPI_Aint_diff(9_MPI_ADDRESS_KIND, 2_MPI_ADDRESS_KIND) == 7, 'a function')
    end subroutine

    subroutine blocking_sections()
        integer :: a(6, 5), b(6, 5), expected(6, 5), theirs(6, 5), all_ranks(2, ranks), i

        a = grid(rank)
        theirs = grid(left)
        b = 0
        expected = 0
        expected(6:1:-2, 2:4) = reshape(theirs(2:4, 1:5:2), [3, 3])
        call MPI_Sendrecv(a(2:4, 1:5:2), 9, MPI_INTEGER, right, 0, b(6:1:-2, 2:4), 9, MPI_INTEGER, left, 0, &
                          world, MPI_STATUS_IGNORE)
        call check(all(b == expected), 'a message between sections')
        all_ranks = -1
        call MPI_Allgather(rank, 1, MPI_INTEGER, all_ranks(2, :), 1, MPI_INTEGER, world)
        call check(all(all_ranks(1, :) == -1) .and. all(all_ranks(2, :) == [(i, i = 0, ranks - 1)]), 'a collective')
    end subroutine

    subroutine pass_anything(from, to)
        class(*) :: from(:), to(:)
        call MPI_Sendrecv(from, 3, MPI_INTEGER, 0, 0, to, 3, MPI_INTEGER, 0, 0, MPI_COMM_SELF, MPI_STATUS_IGNORE)
    end subroutine

    ! Only here, where the compiler cannot see that it points to components, does it make no copy.
    subroutine post_into(items, request)
        integer, pointer, asynchronous :: items(:)
        type(MPI_Request), intent(out) :: request

        call MPI_Irecv(items, size(items), MPI_INTEGER, 0, 0, MPI_COMM_SELF, request)
    end subroutine

    subroutine odd_arrays()
        type :: pair
            integer :: first, second
        end type
        type(pair), target :: pairs(3)
        integer, pointer :: seconds(:), row(:)
        integer, target :: a(6, 5)
        integer :: got(3)
        type(MPI_Request) :: request

        a = grid(0)
        call pass_anything(a(2, :), got)
        call check(all(got == [2, 8, 14]), 'polymorphic arrays')
        pairs = pair(0, 0)
        seconds => pairs%second
        call post_into(seconds, request)
        call MPI_Send(a, 3, MPI_INTEGER, 0, 0, MPI_COMM_SELF)
        call MPI_Wait(request, MPI_STATUS_IGNORE)
        call MPI_F_sync_reg(pairs)
        call check(all(pairs%first == 0) .and. all(pairs%second == [1, 2, 3]), 'a pointer to components')
        row => a(2, :3)
        if (rank /= 0) nullify (row)
        call MPI_Gather(rank, 1, MPI_INTEGER, row, 1, MPI_INTEGER, 0, world)
        if (rank == 0) call check(all(row == [0, 1, 2]), 'no array where none is significant')
    end subroutine

    subroutine pending_sections()
        integer, asynchronous :: a(6, 5), b(6, 5)
        integer :: expected(6, 5), theirs(6, 5), round
        type(MPI_Request) :: request
        type(MPI_Datatype) :: triple
        logical :: done

        a = grid(rank)
        theirs = grid(left)
        b = 0
        expected = 0
        expected(1:5:2, 1:2) = reshape([theirs(3, :), 0], [3, 2])
        call MPI_Irecv(b(1:5:2, :), 5, MPI_INTEGER, left, 0, world, request)
        call MPI_Barrier(world)
        call MPI_Send(a(3, :), 5, MPI_INTEGER, right, 0, world)
        call MPI_Wait(request, MPI_STATUS_IGNORE)
        call check(all(b == expected), 'a receive into the start of a section')

        call MPI_Type_contiguous(3, MPI_INTEGER, triple)
        call MPI_Type_commit(triple)
        call MPI_Irecv(b(1:2, 3:5), 2, triple, left, 0, world, request)
        call MPI_Barrier(world)
        call MPI_Send(a, 6, MPI_INTEGER, right, 0, world)
        done = .false.
        do while (.not. done)
            call MPI_Request_get_status(request, done, MPI_STATUS_IGNORE)
        end do
        expected(1:2, 3:5) = reshape(theirs(:, 1), [2, 3])
        call check(all(b == expected), 'items that straddle the gaps')
        call MPI_Wait(request, MPI_STATUS_IGNORE)

        call MPI_Irecv(b(4:5, 1:3), 2, triple, left, 1, world, request)
        call MPI_Request_free(request)
        call MPI_Barrier(world)
        call MPI_Isend(a(1:2, 1:3), 2, triple, right, 1, world, request)
        call MPI_Request_free(request)
        call MPI_Sendrecv_replace(round, 0, MPI_INTEGER, right, 2, left, 2, world, MPI_STATUS_IGNORE)
        call MPI_F_sync_reg(b)
        expected(4:5, 1:3) = theirs(1:2, 1:3)
        call check(all(b == expected), 'a request with a copy that is freed while it is active')

        call MPI_Allreduce_init(a(1, :), b(6, :), 5, MPI_INTEGER, MPI_SUM, world, MPI_INFO_NULL, request)
        do round = 1, 2
            a(1, :) = round * [1, 2, 3, 4, 5]
            expected(6, :) = ranks * a(1, :)
            call MPI_Start(request)
            call MPI_Wait(request, MPI_STATUS_IGNORE)
            call check(all(b == expected), 'a persistent collective')
        end do
        call MPI_Request_free(request)
    end subroutine

    subroutine window()
        integer, asynchronous :: exposed(5), a(6, 5)
        integer(MPI_ADDRESS_KIND) :: value
        integer :: code, class, theirs(6, 5)
        type(MPI_Datatype) :: pair
        type(MPI_Win) :: win
        logical :: found

        a = grid(rank)
        theirs = grid(left)
        exposed = 1
        call MPI_Win_create(exposed, 20_MPI_ADDRESS_KIND, 4, MPI_INFO_NULL, world, win)
        call MPI_Win_get_attr(win, MPI_WIN_SIZE, value, found)
        call check(found .and. value == 20, 'the size of a window')
        call MPI_Win_get_attr(win, MPI_WIN_DISP_UNIT, value, found)
        call check(found .and. value == 4, 'the unit of a window')
        call MPI_Win_fence(0, win)
        call MPI_Accumulate(a(2, :), 5, MPI_INTEGER, right, 0_MPI_ADDRESS_KIND, 5, MPI_INTEGER, MPI_SUM, win)
        call MPI_Win_fence(0, win)
        call check(all(exposed == theirs(2, :) + 1), 'accumulating a section')

        call MPI_Type_contiguous(2, MPI_INTEGER, pair)
        call MPI_Type_commit(pair)
        call MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN)
        call MPI_Get(a(2, :), 2, pair, right, 0_MPI_ADDRESS_KIND, 2, pair, win, code)
        call MPI_Error_class(code, class)
        call check(class == MPI_ERR_BUFFER, 'a section that no datatype can follow')
        call MPI_Win_fence(0, win)
        call MPI_Win_free(win)
    end subroutine

    ! A representation that stores each integer plus the extra state.
    subroutine shift(userbuf, datatype, count, filebuf, position, extra_state, ierror)
        type(c_ptr), value :: userbuf, filebuf
        type(MPI_Datatype) :: datatype
        integer :: count, ierror
        integer(MPI_OFFSET_KIND) :: position
        integer(MPI_ADDRESS_KIND) :: extra_state
        integer, pointer :: memory(:), file(:)
        call check(datatype == MPI_INTEGER, 'the datatype of a conversion')
        call c_f_pointer(userbuf, memory, [position + count])
        call c_f_pointer(filebuf, file, [count])
        file = memory(position + 1:) + int(extra_state)
        ierror = MPI_SUCCESS
    end subroutine

    subroutine file_extent(datatype, extent, extra_state, ierror)
        type(MPI_Datatype) :: datatype
        integer(MPI_ADDRESS_KIND) :: extent, extra_state
        integer :: ierror
        extent = 4
        ierror = merge(MPI_SUCCESS, MPI_ERR_TYPE, datatype == MPI_INTEGER .and. extra_state == 1000)
    end subroutine

    subroutine file()
        integer, asynchronous :: a(6, 5)
        integer(MPI_OFFSET_KIND) :: start
        character(len=MPI_MAX_DATAREP_STRING) :: name
        type(MPI_Datatype) :: etype, filetype
        type(MPI_File) :: fh
        integer :: back(5)

        a = grid(rank)
        start = 20 * rank
        call MPI_File_open(world, 'sections  ', MPI_MODE_CREATE + MPI_MODE_RDWR, MPI_INFO_NULL, fh)
        call MPI_File_set_errhandler(fh, MPI_ERRORS_ARE_FATAL)
        call MPI_File_write_at_all_begin(fh, start, a(2, :), 5, MPI_INTEGER)
        call MPI_File_write_at_all_end(fh, a(2, :), MPI_STATUS_IGNORE)
        call MPI_File_read_at(fh, start, back, 5, MPI_INTEGER, MPI_STATUS_IGNORE)
        call check(all(back == a(2, :)), 'a section in a file')

        call MPI_Register_datarep('shifted', MPI_CONVERSION_FN_NULL, shift, file_extent, 1000_MPI_ADDRESS_KIND)
        call MPI_File_set_view(fh, start, MPI_INTEGER, MPI_INTEGER, 'shifted', MPI_INFO_NULL)
        call MPI_File_write(fh, a, 5, MPI_INTEGER, MPI_STATUS_IGNORE)
        call MPI_File_read_at(fh, 0_MPI_OFFSET_KIND, back, 5, MPI_INTEGER, MPI_STATUS_IGNORE)
        call MPI_File_get_view(fh, start, etype, filetype, name)
        call check(all(back == a(1:5, 1) + 1000) .and. name == 'shifted', 'a representation of the program')
        call MPI_File_close(fh)
        call check(fh == MPI_FILE_NULL, 'a closed file')
    end subroutine
end module

program main
    use scenarios
    implicit none
    character(len=20) :: scenario
    integer :: a(6, 5) = 0

    call get_command_argument(1, scenario)
    call MPI_Init()
    call MPI_Comm_rank(world, rank)
    call MPI_Comm_size(world, ranks)
    left = modulo(rank - 1, ranks)
    right = modulo(rank + 1, ranks)
    select case (scenario)
    case ('types'); call types()
    case ('blocking_sections'); call blocking_sections()
    case ('pending_sections'); call pending_sections()
    case ('odd_arrays'); call odd_arrays()
    case ('window'); call window()
    case ('file'); call file()
    case ('subarrays'); print '(l1)', MPI_SUBARRAYS_SUPPORTED
    case ('overrun'); call MPI_Send(a(1, :), 6, MPI_INTEGER, rank, 0, world)
    case ('gaps'); call MPI_Buffer_attach(a(1, :), 20)
    case default; error stop 'no such scenario'
    end select
    call MPI_Finalize()
end program
