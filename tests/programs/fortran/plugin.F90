! A library that passes each kind of sentinel, through the interface that INTERFACE numbers.
subroutine use_sentinels(faults) bind(c)
#if INTERFACE == 2
  use mpi_f08
#define HANDLE(kind) type(kind)
#else
#if INTERFACE == 1
  use mpi
#endif
#define HANDLE(kind) integer
#endif
  implicit none
#if INTERFACE == 0
  include 'mpif.h'
#endif
  integer, intent(out) :: faults
  ! An ordinary variable of the library is not taken for a sentinel.
  integer, save, volatile :: value
  integer :: e, rank, ranks, none(1), ins, outs, own(7), others(6)
  integer(MPI_ADDRESS_KIND) :: address(1)
  logical :: weighted
  character(len=4096) :: command
  HANDLE(MPI_Datatype) :: absolute
  HANDLE(MPI_Request) :: requests(1)
  HANDLE(MPI_Comm) :: comm

  faults = 0
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, e)
  call MPI_Comm_size(MPI_COMM_WORLD, ranks, e)
  value = 5
  call MPI_Allreduce(MPI_IN_PLACE, value, 1, MPI_INTEGER, MPI_SUM, MPI_COMM_WORLD, e)
  if (value /= 5 * ranks) faults = faults + 1

  call MPI_Get_address(value, address(1), e)
  call MPI_Type_create_hindexed(1, [1], address, MPI_INTEGER, absolute, e)
  call MPI_Type_commit(absolute, e)
  value = 7 + rank
  call MPI_Bcast(MPI_BOTTOM, 1, absolute, 0, MPI_COMM_WORLD, e)
  if (value /= 7) faults = faults + 2

  call MPI_Irecv(ins, 1, MPI_INTEGER, 0, 3, MPI_COMM_SELF, requests(1), e)
  call MPI_Send(value, 1, MPI_INTEGER, 0, 3, MPI_COMM_SELF, e)
  call MPI_Waitall(1, requests, MPI_STATUSES_IGNORE, e)
  call MPI_Sendrecv_replace(value, 1, MPI_INTEGER, 0, 4, 0, 4, MPI_COMM_SELF, MPI_STATUS_IGNORE, e)
  own(1:5) = transfer(MPI_STATUS_IGNORE, own, 5)
  others(1:5) = transfer(MPI_STATUSES_IGNORE, others, 5)
  if (any(own(1:5) /= 0) .or. any(others(1:5) /= 0)) faults = faults + 4

  none = 0
  call MPI_Dist_graph_create_adjacent(MPI_COMM_SELF, 1, none, MPI_UNWEIGHTED, 1, none, MPI_UNWEIGHTED, &
                                      MPI_INFO_NULL, .false., comm, e)
  call MPI_Dist_graph_neighbors_count(comm, ins, outs, weighted, e)
  if (weighted) faults = faults + 8

  call MPI_Buffer_attach(MPI_BUFFER_AUTOMATIC, 0, e)
  call MPI_Bsend(value, 1, MPI_INTEGER, 0, 5, MPI_COMM_SELF, e)
  call MPI_Recv(ins, 1, MPI_INTEGER, 0, 5, MPI_COMM_SELF, MPI_STATUS_IGNORE, e)

  call get_environment_variable('PROGRAM', command)
  MPI_ERRCODES_IGNORE = 99
  call MPI_Comm_spawn(command, MPI_ARGV_NULL, 1, MPI_INFO_NULL, 0, MPI_COMM_WORLD, comm, MPI_ERRCODES_IGNORE, e)
  call MPI_Comm_disconnect(comm, e)
  if (MPI_ERRCODES_IGNORE(1) /= 99) faults = faults + 16
end subroutine
