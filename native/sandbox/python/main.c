/* `python3` for the single executable, which carries an interpreter as a library but no program that starts it.
 *
 * It lies in bin/ of the unpacked folder, and Python finds its standard library in lib/ beside that.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <glob.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <unistd.h>

#define LIBRARIES "LD_LIBRARY_PATH"

static int fail(const char *why) {
    fprintf(stderr, "python3: %s\n", why);
    return 127;
}

int main(int count, char **arguments) {
    char self[PATH_MAX], pattern[PATH_MAX + 32];
    /* A sandbox may lack /proc. */
    if (!realpath("/proc/self/exe", self) && !realpath((const char *)getauxval(AT_EXECFN), self))
        return fail("cannot find its own file");
    const char *root = dirname(dirname(strdup(self))), *searched = getenv(LIBRARIES);
    /* The loader reads the variable once, at the start. It is then unset, since it would break system programs. */
    if (!searched || strcmp(searched, root)) {
        setenv(LIBRARIES, root, 1);
        execv(self, arguments);
        return fail("cannot start itself");
    }
    unsetenv(LIBRARIES);
    setenv("PYTHONTZPATH", "/usr/share/zoneinfo", 0); /* Python's default is a folder of the build machine. */

    glob_t found;
    snprintf(pattern, sizeof pattern, "%s/libpython3.*.so*", root);
    if (glob(pattern, 0, NULL, &found)) return fail("cannot find libpython");
    void *python = dlopen(found.gl_pathv[0], RTLD_NOW | RTLD_GLOBAL);
    int (*run)(int, char **) = python ? (int (*)(int, char **))dlsym(python, "Py_BytesMain") : NULL;
    return run ? run(count, arguments) : fail(dlerror());
}
