! Ten barriers and a grid, through the names that profiling tools wrap.
program barriers
  implicit none
  include 'mpif.h'
  integer :: error, round, size, ring
  call MPI_Init(error)
  do round = 1, 10
    call MPI_Barrier(MPI_COMM_WORLD, error)
  end do
  call MPI_Comm_size(MPI_COMM_WORLD, size, error)
  call MPI_Cart_create(MPI_COMM_WORLD, 1, [size], [.true.], .true., ring, error)
  call MPI_Finalize(error)
end program
