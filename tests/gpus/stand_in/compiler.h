// NVRTC, hipRTC and comgr, as a call to g++. An image is a header and then a shared library.
#pragma once

#include <dlfcn.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <set>
#include <sstream>

#include "resident.h"

struct ImageHeader {
    char architecture[64];
    size_t bytes;
};

struct Program {
    std::string source, log, image;
};

constexpr int COMPILATION_FAILED = 6;

// The stand-in supplies the sanitizers' hooks itself.
constexpr const char* COMPILE =
    "g++ -std=c++17 -O0 -pipe -shared -fPIC -nostdlib -fvisibility=hidden -fno-gnu-unique "
    "-fno-threadsafe-statics "
    "-fno-exceptions -fno-asynchronous-unwind-tables -ffp-contract=off -w -DSTAND_IN_KERNEL "
    "-fsanitize=kernel-address,signed-integer-overflow,shift,integer-divide-by-zero,"
    "float-cast-overflow,bounds,alignment --param asan-instrumentation-with-call-threshold=0 "
    "--param asan-stack=0 --param asan-globals=0 -Wl,-z,defs";

inline std::string contents_of(const std::string& path) {
    std::ostringstream contents;
    contents << std::ifstream(path, std::ios::binary).rdbuf();
    return contents.str();
}

// A folder that is removed with all that is in it.
struct TemporaryFolder {
    std::string path = std::filesystem::temp_directory_path() / "stand-in-XXXXXX";
    TemporaryFolder() { require(mkdtemp(path.data()), "cannot make a temporary folder"); }
    ~TemporaryFolder() { std::filesystem::remove_all(path); }
};

inline std::string exports_of(const std::string& source) {
    std::string exports;
    for (size_t at = 0; (at = source.find("__global__", at)) != source.npos; at++) {
        const size_t name = source.find("void ", at) + strlen("void ");
        exports += "STAND_IN_EXPORT(" + source.substr(name, source.find('(', name) - name) + ")\n";
    }
    return exports;
}

// The memory that comes with a launch is the stand-in's own, and not a static of the module.
inline std::string with_launch_shared(std::string source) {
    const std::string declared = "alignas(16) extern __shared__ u8 launch_shared[];";
    const std::string defined = "#define launch_shared stand_in_launch_shared()";
    const size_t at = source.find(declared);
    return at == source.npos ? source : source.replace(at, declared.size(), defined);
}

// The shared library, or nothing and a log. Architectures of one vendor share the result.
inline std::string run_gcc(const std::string& source, bool is_hip, std::string* log) {
    static std::mutex mutex;
    static std::map<std::pair<bool, std::string>, std::string> known;
    if (std::lock_guard turn(mutex); known.count({is_hip, source})) return known[{is_hip, source}];

    Dl_info self;
    dladdr(reinterpret_cast<void*>(stand_in_barrier), &self);
    const std::filesystem::path library = std::filesystem::canonical(self.dli_fname);
    const TemporaryFolder folder;
    std::filesystem::create_symlink(library, folder.path + "/driver.so");
    std::filesystem::create_symlink(library.parent_path() / "device.h", folder.path + "/device.h");
    std::ofstream(folder.path + "/kernels.cpp") << with_launch_shared(source) << exports_of(source);
    const std::string command = "cd '" + folder.path + "' && " + COMPILE +
                                (is_hip ? " -D__HIP__" : "") +
                                " -include device.h kernels.cpp driver.so -lm -lc -lgcc"
                                " -o kernels.so 2> log";
    const bool has_compiled = system(command.c_str()) == 0;
    *log = contents_of(folder.path + "/log");
    if (!has_compiled) return "";
    std::lock_guard turn(mutex);
    return known[{is_hip, source}] = contents_of(folder.path + "/kernels.so");
}

// `needed` are the options without which the real compiler would not keep to IEEE 754.
inline int compile(Program* program, std::set<std::string> options, const std::string& prefix,
                   std::initializer_list<const char*> needed, bool is_hip) {
    for (const char* option : needed) require(options.count(option), "an option is missing");
    const auto architecture = options.lower_bound(prefix);
    require(architecture != options.end() && architecture->find(prefix) == 0, "no architecture");
    const std::string library = run_gcc(program->source, is_hip, &program->log);
    ImageHeader header = {{}, library.size()};
    architecture->copy(header.architecture, sizeof header.architecture - 1, prefix.size());
    program->image = std::string(reinterpret_cast<char*>(&header), sizeof header) + library;
    return library.empty() ? COMPILATION_FAILED : 0;
}

#define RTC_GETTER(name, field, extra)                  \
    int name##Size(Program* program, size_t* bytes) {   \
        *bytes = program->field.size() + extra;         \
        return 0;                                       \
    }                                                   \
    int name(Program* program, char* into) {            \
        memcpy(into, program->field.c_str(), program->field.size() + extra); \
        return 0;                                       \
    }

#define RTC_FUNCTIONS(prefix, Image)                                                 \
    int prefix##Version(int* major, int* minor) {                                    \
        *major = 13;                                                                 \
        *minor = 100 + cuda_version() % 1000 / 10;                                   \
        return 0;                                                                    \
    }                                                                                \
    const char* prefix##GetErrorString(int) { return "g++ failed"; }                 \
    int prefix##CreateProgram(Program** program, const char* source, const char*, int, \
                              const char* const*, const char* const*) {              \
        DRIVER_CALL;                                                                 \
        *program = new Program{source, "", ""};                                      \
        return 0;                                                                    \
    }                                                                                \
    int prefix##DestroyProgram(Program** program) {                                  \
        DRIVER_CALL;                                                                 \
        delete *program;                                                             \
        return 0;                                                                    \
    }                                                                                \
    RTC_GETTER(prefix##GetProgramLog, log, 1)                                        \
    RTC_GETTER(prefix##Get##Image, image, 0)

extern "C" {
RTC_FUNCTIONS(nvrtc, CUBIN)
RTC_FUNCTIONS(hiprtc, Code)

int nvrtcCompileProgram(Program* program, int count, const char* const* options) {
    // Like the NVRTC of a Python package, it does not look in its own folder.
    require(dlopen("libnvrtc-builtins.so.13.100", RTLD_NOW) != nullptr, "NVRTC cannot open its builtins");
    return compile(program, {options, options + count}, "--gpu-architecture=", {"--fmad=false"}, false);
}

int hiprtcCompileProgram(Program* program, int count, const char* const* options) {
    return compile(program, {options, options + count}, "--offload-arch=", {"-ffp-contract=off"}, true);
}

int nvrtcGetNumSupportedArchs(int* count) {
    *count = 3;
    return 0;
}

int nvrtcGetSupportedArchs(int* architectures) {
    architectures[0] = 75;
    architectures[1] = 80;
    architectures[2] = 90;
    return 0;
}

void amd_comgr_get_version(size_t* major, size_t* minor) {
    *major = 2;
    *minor = hip_version() / 100000 % 100;
}

int amd_comgr_get_isa_count(size_t* count) {
    *count = 2;
    return 0;
}

int amd_comgr_get_isa_name(size_t position, const char** name) {
    *name = position == 0 ? "amdgcn-amd-amdhsa--gfx90a" : "amdgcn-amd-amdhsa--gfx1100";
    return 0;
}
}
