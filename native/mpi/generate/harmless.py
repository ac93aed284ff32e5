"""The functions of MPI libraries that a substitute for MPI_COMM_WORLD does not concern, and that table.py omits.

A program that uses a function which is in neither file is not renumbered. tests/runtime/test_world_table.py checks
both against the libraries' headers and exports.
"""

FAMILIES = (
    # Functions on these objects take no communicator. So a newer library's additions are harmless too.
    *(f"MPI_{kind}_" for kind in ["Abi", "Aint", "Error", "Info", "Message", "Op", "Request", "Status", "Type"]),
    *("MPI_Add_error_", "MPI_Remove_error_", "MPIX_Delete_error_", "MPIX_Query_"),
    # The predefined attribute callbacks, which do not look at their object.
    *("OMPI_C_MPI_", "MPI_COMM_DUP_FN", "MPI_COMM_NULL_", "MPI_WIN_DUP_FN", "MPI_WIN_NULL_", "MPI_DUP_FN", "MPI_NULL_"),
    *("MPI_CONVERSION_FN_NULL", "MPI_WTICK_F90", "MPI_WTIME_F90"),
)
"""Beginnings of names, in either case, since Open MPI's C library also holds a few of Fortran's."""

_STANDARD = """
    Address Alloc_mem Buffer_attach Buffer_attach_c Buffer_iflush Close_port Comm_free_keyval Comm_join Dims_create
    Free_mem Get_address Get_count Get_count_c Get_elements Get_elements_c Get_elements_x
    Get_hw_resource_info Get_processor_name Get_version Grequest_complete Grequest_start Initialized Is_thread_main
    Keyval_free Lookup_name Open_port Pack_external Pack_external_c Pack_external_size Pack_external_size_c
    Publish_name Reduce_local_c Register_datarep Register_datarep_c Test_cancelled Unpack_external Unpack_external_c
    Unpublish_name Wtick Wtime

    File_call_errhandler File_create_errhandler File_delete File_get_amode File_get_atomicity File_get_byte_offset
    File_get_errhandler File_get_group File_get_info File_get_position File_get_position_shared File_get_size
    File_get_type_extent File_get_type_extent_c File_get_view File_seek File_set_errhandler

    Group_compare Group_difference Group_excl Group_intersection Group_range_excl Group_range_incl Group_union

    Session_attach_buffer Session_attach_buffer_c Session_call_errhandler Session_create_errhandler
    Session_get_errhandler Session_get_info Session_get_nth_pset Session_get_num_psets Session_get_pset_info
    Session_iflush_buffer Session_set_errhandler Session_set_info

    T_category_changed T_category_get_categories T_category_get_cvars T_category_get_events T_category_get_index
    T_category_get_info T_category_get_num T_category_get_num_events T_category_get_pvars T_cvar_get_index
    T_cvar_get_num T_cvar_handle_free T_cvar_read T_cvar_write T_enum_get_info T_enum_get_item
    T_event_callback_get_info T_event_callback_set_info T_event_copy T_event_get_index T_event_get_num
    T_event_get_source T_event_get_timestamp T_event_handle_free T_event_handle_get_info T_event_handle_set_info
    T_event_read T_event_register_callback T_event_set_dropped_handler T_finalize T_init_thread T_pvar_get_index
    T_pvar_get_num T_pvar_handle_free T_pvar_read T_pvar_readreset T_pvar_reset T_pvar_session_create
    T_pvar_session_free T_pvar_start T_pvar_stop T_pvar_write T_source_get_info T_source_get_num T_source_get_timestamp

    Win_attach Win_call_errhandler Win_create_errhandler Win_create_keyval Win_delete_attr Win_detach Win_free_keyval
    Win_get_attr Win_get_errhandler Win_get_info Win_get_name Win_set_attr Win_set_errhandler Win_set_info
    Win_set_name Win_shared_query Win_shared_query_c
"""

# The substitute's handle never reaches the program, so the world's own is converted, and comes back as it went.
_CONVERSIONS = [
    f"{kind}_{way}"
    for kind in ["Comm", "Errhandler", "File", "Group", "Session", "Win"]
    for way in ["c2f", "f2c", "toint", "fromint"]
]

_EXTENSIONS = """
    Async_get_state Async_spawn Async_start File_create_errhandler_x GPU_query_support Get_notify Get_notify_c
    Grequest_class_allocate Grequest_class_create Grequest_start Info_set_hex Op_create_x Put_notify Put_notify_c
    Request_is_complete Session_create_errhandler_x Start_progress_thread Stop_progress_thread Stream_create Stream_free
    Stream_progress Threadcomm_free Type_iov Type_iov_len Wait_enqueue Waitall_enqueue Win_create_errhandler_x
    Win_create_notify Win_free_notify Win_get_notify Win_get_notify_request Win_set_notify
"""

# What the libraries' own bindings for Fortran, C++ and Java use. Attributes are read from the world itself.
_INTERNALS = """
    MPII_Comm_get_attr MPII_Comm_get_attr_fort MPII_Grequest_set_lang_f77 MPII_Op_set_cxx MPII_Op_set_f08
    MPII_Type_get_attr MPII_Type_set_attr MPII_Win_get_attr MPII_Win_set_attr MPIR_Dup_fn MPIR_Err_create_code
    MPIR_Err_return_comm MPIR_Err_return_win

    OMPI_Affinity_str ompi_datatype_match_size ompi_errhandler_invoke ompi_fortran_argv_blank_f2c
    ompi_fortran_argv_count_f2c ompi_fortran_multiple_argvs_f2c ompi_fortran_neighbor_count
    ompi_info_get ompi_info_get_nthkey ompi_info_get_valuelen ompi_fortran_string_c2f ompi_fortran_string_f2c
    ompi_mpi_errors_are_fatal_comm_handler ompi_op_set_cxx_callback ompi_op_set_java_callback
"""

NAMES = {
    *(f"MPI_{name}" for name in [*_STANDARD.split(), *_CONVERSIONS]),
    *(f"MPIX_{name}" for name in _EXTENSIONS.split()),
    *_INTERNALS.split(),
}
