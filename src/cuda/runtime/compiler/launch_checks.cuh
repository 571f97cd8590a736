// Opens every source that is compiled at run time. The host never sees a kernel's declaration, so
// the compiler is told what the launcher passes, and checks that.
#pragma once

#include "cuda/runtime/compiler/architecture.cuh"

namespace blksprs::cuda {

/// The host writes void for an element type that it chooses at run time.
template <class Host, class Device>
constexpr bool kStandsFor = std::is_same_v<Host, Device> || std::is_same_v<Host, void>;
template <class Host, class Device>
constexpr bool kStandsFor<Host*, Device*> = kStandsFor<Host, std::remove_const_t<Device>>;
template <class Host, class Device>
constexpr bool kStandsFor<const Host*, const Device*> = kStandsFor<Host, Device>;
template <template <class...> class View, class... Hosts, class... Devices>
constexpr bool kStandsFor<View<Hosts...>, View<Devices...>> = (kStandsFor<Hosts, Devices> && ...);

/// An argument's type, and its size on the host.
template <class Host, size_t kBytes>
struct Passed {
  template <class Device>
  static constexpr bool kFits = kStandsFor<Host, Device> && sizeof(Device) == kBytes;
  /// A kernel may take only the start of what is passed.
  template <class Device>
  requires std::is_same_v<typename Device::PassedAs, Host>
  static constexpr bool kFits<Device> = sizeof(Host) == kBytes && sizeof(Device) <= kBytes;
};

template <class Kernel, class... Arguments>
constexpr bool kTakes = false;
template <class... Parameters, class... Arguments>
constexpr bool kTakes<void (*)(Parameters...), Arguments...> =
    (Arguments::template kFits<Parameters> && ...);

/// The compiler reports the names of what it instantiates, and so these numbers reach the host.
template <int... kNumbers>
__device__ char told;

}  // namespace blksprs::cuda
