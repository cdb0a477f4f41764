/* Finds the Python that this library was installed for, from the library's own path. */
#include <Python.h>
#include <dlfcn.h>

#include "shim.h"
#include "version.h"

#ifdef __aarch64__
#define MULTIARCH "aarch64-linux-gnu"
#else
#define MULTIARCH "x86_64-linux-gnu"
#endif

static char library_path[PATH_MAX];

/* At load time, because a relative path means something else once the program changes folder. */
__attribute__((constructor)) static void note_own_path(void) {
    Dl_info info;
    if (!dladdr(library_path, &info) || !realpath(info.dli_fname, library_path)) {
        library_path[0] = '\0';
    }
}

static bool go_up(char *path) {
    char *slash = strrchr(path, '/');
    if (slash) {
        *slash = '\0';
    }
    return slash != NULL;
}

static bool join(char *result, const char *folder, const char *name) {
    return snprintf(result, PATH_MAX, "%s/%s", folder, name) < PATH_MAX;
}

static bool has_program(char *result, const char *folder, const char *name) {
    return join(result, folder, name) && access(result, X_OK) == 0;
}

static bool has_file(const char *folder, const char *name) {
    char path[PATH_MAX];
    return join(path, folder, name) && access(path, R_OK) == 0;
}

static bool find_above(char *python, const char *start) {
    char folder[PATH_MAX];
    strcpy(folder, start);
    while (go_up(folder) && folder[0]) {
        if (has_program(python, folder, "bin/python" VERSION) ||
            (has_file(folder, "pyvenv.cfg") && has_program(python, folder, "bin/python"))) {
            return true;
        }
    }
    return false;
}

/* For installs that lie outside their interpreter's prefix, as those of `pip install --user` do. */
static bool find_on_path(char *python, const char *folders) {
    char folder[PATH_MAX];
    while (folders && *folders) {
        size_t length = strcspn(folders, ":");
        snprintf(folder, sizeof folder, "%.*s", (int)length, folders);
        if (folder[0] == '/' && has_program(python, folder, "python" VERSION)) {
            return true;
        }
        folders += length + (folders[length] == ':');
    }
    return false;
}

bool ge_find_environment(geEnvironment *environment) {
    char *packages = strcpy(environment->packages, library_path);
    char *python = environment->python;
    if (!go_up(packages) || !go_up(packages) || !go_up(packages)) { /* ge_native/lib/<this> */
        return false;
    }
    if (access(ge_build_python, X_OK) == 0) {
        snprintf(python, PATH_MAX, "%s", ge_build_python);
    } else if (!find_above(python, packages) && !find_on_path(python, getenv("PATH")) &&
               !find_on_path(python, "/usr/local/bin:/usr/bin")) {
        python[0] = '\0';
    }
    return true;
}

/* The base interpreter's folder, if `python` belongs to a virtual environment. */
static bool read_home(char *home, const char *python) {
    char folder[PATH_MAX], line[PATH_MAX];
    bool found = false;
    strcpy(folder, python);
    FILE *file = go_up(folder) && go_up(folder) && join(line, folder, "pyvenv.cfg")
                     ? fopen(line, "re")
                     : NULL;
    while (file && !found && fgets(line, sizeof line, file)) {
        found = sscanf(line, "home = %[^\r\n]", home) == 1;
    }
    if (file) {
        fclose(file);
    }
    return found;
}

static void *open_beside(const char *python) {
    static const char *const names[] = {"lib/libpython" VERSION ".so.1.0",
                                        "lib64/libpython" VERSION ".so.1.0",
                                        "lib/" MULTIARCH "/libpython" VERSION ".so.1.0",
                                        "lib/libpython" VERSION ".so"};
    char prefix[PATH_MAX], path[PATH_MAX];
    void *library = NULL;
    if (realpath(python, prefix) && go_up(prefix) && go_up(prefix)) {
        for (size_t i = 0; !library && i < sizeof names / sizeof *names; i++) {
            library = join(path, prefix, names[i]) ? dlopen(path, RTLD_NOW | RTLD_GLOBAL) : NULL;
        }
    }
    return library;
}

/* Its symbols become global, since extension modules expect to find them in the program. */
void *ge_open_libpython(const char *python) {
    char home[PATH_MAX], base[PATH_MAX];
    void *library = open_beside(python);
    if (!library && read_home(home, python) && join(base, home, "python" VERSION)) {
        library = open_beside(base);
    }
    return library ? library : dlopen("libpython" VERSION ".so.1.0", RTLD_NOW | RTLD_GLOBAL);
}
