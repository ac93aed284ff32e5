! What identity.c says about attributes and errors, from Fortran, whose bindings do not make these calls through C.
! The preprocessor chooses the binding: -DBINDING_mpif, -DBINDING_mpi or -DBINDING_mpi_f08.
#if defined(BINDING_mpi_f08)
#define COMM_T type(MPI_Comm)
#define HANDLER_T type(MPI_Errhandler)
#else
#define COMM_T integer
#define HANDLER_T integer
#endif

module telling
#if defined(BINDING_mpi_f08)
  use mpi_f08
  implicit none
#elif defined(BINDING_mpi)
  use mpi
  implicit none
#else
  implicit none
  include 'mpif.h'
#endif
  integer :: rank, lines = 0
contains
  subroutine say(text, number, flag)
    character(*) :: text
    integer :: number
    logical :: flag
    print '(i0, 1x, i3.3, 1x, a, 1x, i0, 1x, l1)', rank, lines, text, number, flag
    flush (6)
    lines = lines + 1
  end subroutine

  subroutine on_copy(comm, key, state, value, copy, is_copied, error)
    COMM_T :: comm
    integer :: key, error, own
    integer(MPI_ADDRESS_KIND) :: state, value, copy
    logical :: is_copied
    call MPI_Comm_rank(comm, own, error)
    call say('copy, as rank', own, comm == MPI_COMM_WORLD)
    copy = value + state
    is_copied = .true.
  end subroutine

  ! Open MPI hands it no valid communicator.
  subroutine on_delete(comm, key, value, state, error)
    COMM_T :: comm
    integer :: key, error
    integer(MPI_ADDRESS_KIND) :: state, value
    call say('delete', int(value), .true.)
    error = MPI_SUCCESS
  end subroutine

  subroutine on_old_copy(comm, key, state, value, copy, is_copied, error)
    COMM_T :: comm
    integer :: key, state, value, copy, error
    logical :: is_copied
    call say('old copy', value, comm == MPI_COMM_WORLD)
    copy = value + 1
    is_copied = .true.
    error = MPI_SUCCESS
  end subroutine

  subroutine on_old_delete(comm, key, value, state, error)
    integer :: comm, key, value, state, error
    call say('old delete', value, .true.)
    error = MPI_SUCCESS
  end subroutine

  subroutine on_error(comm, code)
    COMM_T :: comm
    integer :: code, class, error
    call MPI_Error_class(code, class, error)
    call say('error', class, comm == MPI_COMM_WORLD)
  end subroutine

  subroutine say_attribute(text, comm, key)
    character(*) :: text
    COMM_T :: comm
    integer :: key, error
    integer(MPI_ADDRESS_KIND) :: value
    logical :: is_set
    call MPI_Comm_get_attr(comm, key, value, is_set, error)
    ! For a duplicate's predefined attribute, Open MPI gives Fortran an address.
    if (comm /= MPI_COMM_WORLD .and. (key == MPI_TAG_UB .or. key == MPI_APPNUM)) value = 0
    call say(text, merge(int(value), 0, is_set), is_set)
  end subroutine

  subroutine say_inherited(key)
    COMM_T :: copy
    integer :: key, error
    call say_attribute('the world has', MPI_COMM_WORLD, key)
    call MPI_Comm_dup(MPI_COMM_WORLD, copy, error)
    call say_attribute('a copy has', copy, key)
    call MPI_Comm_free(copy, error)
  end subroutine
end module

program identity
  use telling
  implicit none
  COMM_T :: copy
  HANDLER_T :: handler
  integer :: error, key, number, ranks(3)
  integer(MPI_ADDRESS_KIND) :: state = 100
  character(MPI_MAX_OBJECT_NAME) :: name
  logical :: is_set

  call MPI_Init(error)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, error)
  call MPI_Comm_dup(MPI_COMM_WORLD, copy, error)
  call MPI_Allgather(rank, 1, MPI_INTEGER, ranks, 1, MPI_INTEGER, copy, error)
  call say('order', 100 * ranks(1) + 10 * ranks(2) + ranks(3), .true.)
  call MPI_Comm_compare(MPI_COMM_WORLD, copy, number, error)
  call say('a copy is congruent', 0, number == MPI_CONGRUENT)
  call MPI_Cart_map(MPI_COMM_WORLD, 1, [3], [.false.], number, error)
  call say('MPI_Cart_map gives', number, .true.)
  call MPI_Comm_get_name(MPI_COMM_WORLD, name, number, error)
  call say(trim(name), number, .true.)
  call say_inherited(MPI_TAG_UB)
  call say_inherited(MPI_APPNUM)
  call say_inherited(MPI_LASTUSEDCODE)

  call MPI_Comm_create_keyval(on_copy, on_delete, key, state, error)
  call MPI_Comm_set_attr(MPI_COMM_WORLD, key, 1_MPI_ADDRESS_KIND, error)
  call MPI_Comm_set_attr(MPI_COMM_WORLD, key, 2_MPI_ADDRESS_KIND, error)
  call say_inherited(key)
  call MPI_Comm_delete_attr(MPI_COMM_WORLD, key, error)
  call say_inherited(key)
  call MPI_Comm_set_attr(MPI_COMM_WORLD, key, 3_MPI_ADDRESS_KIND, error)

#if !defined(BINDING_mpi_f08)
  call MPI_Attr_get(copy, MPI_TAG_UB, number, is_set, error)
  call say('the old call finds it', 0, is_set)
  call MPI_Keyval_create(on_old_copy, on_old_delete, key, 0, error)
  call MPI_Attr_put(MPI_COMM_WORLD, key, 7, error)
  call MPI_Comm_delete_attr(MPI_COMM_WORLD, key, error)
  call MPI_Attr_put(MPI_COMM_WORLD, key, 8, error)
  call MPI_Comm_dup(MPI_COMM_WORLD, copy, error)
  call MPI_Attr_get(copy, key, number, is_set, error)
  call say('a copy has the old', number, is_set)
  call MPI_Attr_delete(MPI_COMM_WORLD, key, error)
#endif

  call MPI_Comm_create_errhandler(on_error, handler, error)
  call MPI_Comm_set_errhandler(MPI_COMM_WORLD, handler, error)
  call MPI_Send(rank, 1, MPI_INTEGER, 3, 0, MPI_COMM_WORLD, error)
  call MPI_Finalize(error)
  call say('done', 0, .true.)
end program
