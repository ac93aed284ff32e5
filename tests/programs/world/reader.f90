! Reads the launcher's rank before it starts MPI.
program reader
  use mpi
  implicit none
  character(8) :: rank
  integer :: error

  call get_environment_variable('PMIX_RANK', rank)
  call MPI_Init(error)
  call MPI_Finalize(error)
end program
