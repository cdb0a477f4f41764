# Nothing here is GE's: the same file builds against the vendor's toolkit. run.sh shows the steps.
cmake_minimum_required(VERSION 3.16)
project(ascend_examples CXX)

set(CMAKE_CXX_STANDARD 11)
add_compile_options(-Wall -Wextra)
find_package(Threads REQUIRED)

include_directories("$ENV{DDK_PATH}/runtime/include")
link_directories("$ENV{NPU_HOST_LIB}")

foreach(name classify classify_async dynamic_batch single_op)
    add_executable(${name} ${name}.cpp)
    target_link_libraries(${name} ascendcl Threads::Threads)
endforeach()
target_link_libraries(single_op acl_op_compiler)
