! The ring of ranks.c. The preprocessor chooses the binding: -DBINDING_mpif, -DBINDING_mpi or -DBINDING_mpi_f08.
program ranks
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
  character(8) :: text
  integer :: process, rank, error, sent(100), received(100)

  call get_environment_variable('TOPOMAP_RANK', text)
  read (text, *) process
  sent = process
  call MPI_Init(error)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, error)
  call MPI_Irecv(received, 100, MPI_INTEGER, mod(rank + 3, 4), 0, MPI_COMM_WORLD, request, error)
  call MPI_Send(sent, 25 * (rank + 1), MPI_INTEGER, mod(rank + 1, 4), 0, MPI_COMM_WORLD, error)
  call MPI_Wait(request, MPI_STATUS_IGNORE, error)
  print '(3(a, i0))', 'ring: process ', process, ' is rank ', rank, ' after process ', received(1)
  call MPI_Finalize(error)
end program
