# Source this from the repository's root. It installs lavapipe, PoCL and hiprtc from conda-forge with micromamba, and
# points Tilewright at them. Debian 12's lavapipe will not do: it ends a loop silently after 65,535 rounds.
drivers=${TILEWRIGHT_DRIVERS:-$PWD/target/drivers}

# Their dependencies conflict, so each has its own prefix.
install_driver() {
    prefix=$drivers/$1
    shift
    [ -d "$prefix/lib" ] || micromamba create -q -y -p "$prefix" -c conda-forge "$@"
}
install_driver vulkan mesa-lavapipe=26.2
install_driver opencl pocl-cpu=7.1 ocl-icd
install_driver hip hip-runtime-amd=6.3.3

VK_DRIVER_FILES=$(echo "$drivers"/vulkan/share/vulkan/icd.d/lvp_icd*.json)
export VK_DRIVER_FILES TILEWRIGHT_OPENCL="$drivers/opencl/lib" TILEWRIGHT_HIPRTC="$drivers/hip/lib"
export POCL_CACHE_DIR="$drivers/pocl-cache" MESA_SHADER_CACHE_DIR="$drivers/mesa-cache"
# Lavapipe compiles narrow vectors in half the time.
export LP_NATIVE_VECTOR_WIDTH=128
