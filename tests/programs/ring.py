"""Each rank sends 3 messages of 400 bytes to the next, and joins one sum of 8 bytes and an Alltoallv of 5."""

from array import array

from mpi4py import MPI

world = MPI.COMM_WORLD
for _ in range(3):
    request = world.Isend(bytes(400), (world.rank + 1) % world.size)
    world.Recv(bytearray(400))
    request.Wait()
total = array("i", [1, 1])
world.Allreduce(MPI.IN_PLACE, total)
assert total[0] == world.size
counts, received = [5] * world.size, bytearray(5 * world.size)
world.Ialltoallv([bytes([world.rank]) * len(received), counts], [received, counts]).Wait()
assert list(received[::5]) == list(range(world.size))
