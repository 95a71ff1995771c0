! Times calls through `use mpi`, in the shapes that Fortran's programs give them. Every result is checked.
!
!   fortbench CASE     prints "CASE NANOSECONDS_PER_OPERATION"
program fortbench
  use mpi
  implicit none
  integer, parameter :: edge = 48, trials = 5, world = MPI_COMM_WORLD, double = MPI_DOUBLE_PRECISION
  double precision, parameter :: trial_seconds = 0.02d0
  double precision, allocatable, asynchronous :: out(:), in(:), cube(:, :, :)
  double precision :: times(trials)
  character(32) :: name
  integer :: rank, ranks, left, right, reps, trial, window, error
  save

  call MPI_Init(error)
  call MPI_Comm_rank(world, rank, error)
  call MPI_Comm_size(world, ranks, error)
  call get_command_argument(1, name)
  left = modulo(rank - 1, ranks)
  right = modulo(rank + 1, ranks)
  allocate (out(100000 * ranks), in(100000 * ranks), cube(edge, edge, edge), source=0d0)
  if (name == "fence-put-32") call MPI_Win_create(in, 32_MPI_ADDRESS_KIND, 8, MPI_INFO_NULL, world, window, error)
  reps = 4
  do while (slowest() < trial_seconds)
    reps = 2 * reps
  end do
  times = [(slowest() / reps, trial=1, trials)]
  do trial = 1, (trials - 1) / 2
    times(minloc(times)) = huge(times)
  end do
  if (rank == 0) print "(a, f16.1)", name, 1d9 * minval(times)
  if (name == "fence-put-32") call MPI_Win_free(window, error)
  call MPI_Finalize(error)

contains

  double precision function slowest()
    procedure(shift), pointer :: run
    integer :: i

    select case (name)
    case ("shift-24"); run => shift
    case ("halo-1600"); run => halo
    case ("section-18k"); run => section
    case ("allreduce-in-place-8"); run => allreduce
    case ("bcast-600k"); run => bcast
    case ("alltoall-280"); run => alltoall
    case ("fence-put-32"); run => fence_put
    case default; error stop "no such case"
    end select
    call MPI_Barrier(world, error)
    slowest = MPI_Wtime()
    do i = 1, reps
      if (.not. run(dble(i))) error stop "a wrong result"
    end do
    slowest = MPI_Wtime() - slowest
    call MPI_Allreduce(MPI_IN_PLACE, slowest, 1, double, MPI_MAX, world, error)
  end function

  ! Each case moves the value once, and says whether it has come.

  logical function shift(value)
    double precision, intent(in) :: value
    integer :: status(MPI_STATUS_SIZE)
    out(:3) = value
    call MPI_Sendrecv(out, 3, double, right, 0, in, 3, double, left, 0, world, status, error)
    shift = in(3) == value .and. status(MPI_SOURCE) == left
  end function

  logical function halo(value)
    double precision, intent(in) :: value
    integer :: requests(4), statuses(MPI_STATUS_SIZE, 4)
    out(:400) = value
    call MPI_Irecv(in(1), 200, double, left, 0, world, requests(1), error)
    call MPI_Irecv(in(201), 200, double, right, 1, world, requests(2), error)
    call MPI_Isend(out(1), 200, double, right, 0, world, requests(3), error)
    call MPI_Isend(out(201), 200, double, left, 1, world, requests(4), error)
    call MPI_Waitall(4, requests, statuses, error)
    halo = all(in(:400:8) == value)
  end function

  logical function section(value)
    double precision, intent(in) :: value
    cube(:, 2, :) = value
    call MPI_Sendrecv(cube(:, 2, :), edge**2, double, right, 0, cube(:, edge, :), edge**2, double, left, 0, world, &
                      MPI_STATUS_IGNORE, error)
    section = all(cube(1, edge, :) == value)
  end function

  logical function allreduce(value)
    double precision, intent(in) :: value
    in(1) = value
    call MPI_Allreduce(MPI_IN_PLACE, in, 1, double, MPI_SUM, world, error)
    allreduce = in(1) == ranks * value
  end function

  logical function bcast(value)
    double precision, intent(in) :: value
    if (rank == modulo(int(value), ranks)) in(:76800:8) = value
    call MPI_Bcast(in, 76800, double, modulo(int(value), ranks), world, error)
    bcast = all(in(:76800:8) == value)
  end function

  logical function alltoall(value)
    double precision, intent(in) :: value
    out(:35 * ranks) = value
    call MPI_Alltoall(out, 35, double, in, 35, double, world, error)
    alltoall = all(in(:35 * ranks:7) == value)
  end function

  logical function fence_put(value)
    double precision, intent(in) :: value
    out(:4) = value
    call MPI_Win_fence(0, window, error)
    call MPI_Put(out, 4, double, right, 0_MPI_ADDRESS_KIND, 4, double, window, error)
    call MPI_Win_fence(0, window, error)
    fence_put = in(4) == value
  end function
end program
