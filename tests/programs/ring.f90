! Each rank sends 3 messages of 400 bytes to the next, and joins one sum of 8 bytes.
! The preprocessor chooses the binding: -DBINDING_mpif, -DBINDING_mpi or -DBINDING_mpi_f08.
program ring
#if defined(BINDING_mpi_f08)
  use mpi_f08
  implicit none
  type(MPI_Request) :: request
#elif defined(BINDING_mpi)
  use mpi
  implicit none
  integer :: request
#else
  implicit none
  include 'mpif.h'
  integer :: request
#endif
  integer :: rank, ranks, turn, error, total(2), sent(100), received(100)

  sent = 0
  total = 1
  call MPI_Init(error)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, error)
  call MPI_Comm_size(MPI_COMM_WORLD, ranks, error)
  do turn = 1, 3
    call MPI_Isend(sent, 100, MPI_INTEGER, mod(rank + 1, ranks), 0, MPI_COMM_WORLD, request, error)
    call MPI_Recv(received, 100, MPI_INTEGER, MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE, error)
    call MPI_Wait(request, MPI_STATUS_IGNORE, error)
  end do
  call MPI_Allreduce(MPI_IN_PLACE, total, 2, MPI_INTEGER, MPI_SUM, MPI_COMM_WORLD, error)
  if (total(1) /= ranks) error stop 'the sum is wrong'
  call MPI_Finalize(error)
end program
