! Integer sums in place and a reordered grid, through the Fortran 2008 bindings.
program sums
  use mpi_f08
  implicit none
  integer :: rank, size, total(2)
  type(MPI_Comm) :: ring
  call MPI_Init()
  call MPI_Comm_size(MPI_COMM_WORLD, size)
  call MPI_Cart_create(MPI_COMM_WORLD, 1, [size], [.true.], .true., ring)
  call MPI_Comm_rank(ring, rank)
  total = [rank, 1]
  call MPI_Allreduce(MPI_IN_PLACE, total, 2, MPI_INTEGER, MPI_SUM, ring)
  if (any(total /= [size * (size - 1) / 2, size])) error stop "wrong sum"
  call MPI_Finalize()
end program
