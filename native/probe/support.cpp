#include "probe/support.hpp"

#include <cstdio>
#include <dlfcn.h>
#include <stdexcept>
#include <system_error>

namespace topomap::probe {

void fail(const std::string &what, int error) {
    throw std::system_error(error, std::generic_category(), what);
}

topomap_failure remember(const char *reason) noexcept {
    thread_local char text[512];
    std::snprintf(text, sizeof text, "%s", reason);
    return text;
}

SharedLibrary::SharedLibrary(const char *soname) : handle_(dlopen(soname, RTLD_NOW)) {
    if (!handle_)
        throw std::runtime_error(dlerror());
}

bool SharedLibrary::has(const char *name) const {
    return dlsym(handle_, name) != nullptr;
}

void *SharedLibrary::symbol(const char *name) const {
    void *found = dlsym(handle_, name);
    if (!found)
        throw std::runtime_error(std::string("the library has no function ") + name);
    return found;
}

} // namespace topomap::probe
