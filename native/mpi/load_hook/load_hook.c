/* Tells the interposer when an object has been loaded, with no wrapper around dlopen.
 *
 * The C library's start-up code in each shared object calls __gmon_start__, if anything defines it: after the loader
 * has bound the object, before its constructors, and so before dlopen returns. The name is meant for gprof. This
 * library is a dependency of the interposer, and not a part, so that a definition in the program or its libraries comes
 * first. */

void topomap_objects_loaded(void) __attribute__((weak, visibility("default")));

__attribute__((visibility("default"))) void __gmon_start__(void) {
    if (topomap_objects_loaded)
        topomap_objects_loaded();
}
