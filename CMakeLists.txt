cmake_minimum_required(VERSION 3.26)
project(fastk LANGUAGES C)

if(NOT CMAKE_C_COMPILER_ID MATCHES "GNU|Clang")
  message(FATAL_ERROR "fastk's kernels use the vector types of GCC and Clang, which "
                      "${CMAKE_C_COMPILER_ID} lacks. On Windows, build with clang-cl.")
endif()

find_package(Python REQUIRED COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
find_package(Cython MODULE REQUIRED)
include(UseCython)

# scikit-build-core leaves the version empty for a free-threaded interpreter, which has no abi3.
if(SKBUILD_SABI_VERSION)
  set(stable_abi USE_SABI ${SKBUILD_SABI_VERSION})
endif()

# The CPU paths, and the instructions that each may use. _cpu.pyx probes for the same ones.
set(flags_avx2 -mavx2 -mfma -mpopcnt)
set(flags_avxvnni ${flags_avx2} -mavxvnni)
set(flags_avx512 ${flags_avx2} -mavx512f -mavx512bw -mavx512dq -mavx512vl)
set(flags_avx512vnni ${flags_avx512} -mavx512vnni)
set(flags_neondot -march=armv8.2-a+dotprod)
if(CMAKE_C_COMPILER_ARCHITECTURE_ID OR CMAKE_OSX_ARCHITECTURES)
  string(TOLOWER "${CMAKE_C_COMPILER_ARCHITECTURE_ID}${CMAKE_OSX_ARCHITECTURES}" processor)
else()
  string(TOLOWER "${CMAKE_SYSTEM_PROCESSOR}" processor)
endif()
if(processor MATCHES "x86_64|amd64|x64")
  set(all_paths baseline avx2 avxvnni avx512 avx512vnni)
elseif(processor MATCHES "aarch64|arm64")
  set(all_paths neon neondot)
else()
  set(all_paths baseline)
endif()
set(FASTK_PATHS "${all_paths}" CACHE STRING "The CPU paths to build")

# The micro-kernels need -O3 to keep their accumulators in registers. -ffp-contract=off forbids
# implicit FMA, so that exact distances have the same bits on every CPU path.
set(common_flags -O3 -ffp-contract=off -fno-math-errno -fno-strict-aliasing)

function(add_extension target name source destination)
  set(flags ${common_flags} ${ARGN})
  if(MSVC)
    list(TRANSFORM flags PREPEND "/clang:")
  endif()
  python_add_library(${target} MODULE "${source}" ${stable_abi} WITH_SOABI)
  set_target_properties(${target} PROPERTIES OUTPUT_NAME ${name} C_STANDARD 11
    LIBRARY_OUTPUT_DIRECTORY ${target} ARCHIVE_OUTPUT_DIRECTORY ${target})
  target_compile_options(${target} PRIVATE ${flags})
  target_include_directories(${target} PRIVATE src/fastk/_kernels/common)
  install(TARGETS ${target} LIBRARY DESTINATION ${destination})
endfunction()

cython_transpile(src/fastk/_cpu.pyx LANGUAGE C OUTPUT_VARIABLE cpu_source)
add_extension(cpu _cpu "${cpu_source}" fastk)

# Transpile once, compile once for each path.
cython_transpile(src/fastk/_core.pyx LANGUAGE C OUTPUT_VARIABLE core_source)
add_custom_target(transpiled_core DEPENDS "${core_source}")
foreach(path IN LISTS FASTK_PATHS)
  add_extension(${path} _core "${core_source}" fastk/_builds/${path} ${flags_${path}})
  add_dependencies(${path} transpiled_core)
endforeach()
