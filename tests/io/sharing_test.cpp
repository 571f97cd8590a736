// Memory that belongs to other libraries too.
#include "blksprs/dlpack.hpp"
#include "blksprs/eigen.hpp"
#include "support/support.hpp"

using namespace blksprs;
using namespace blksprs::testing;

TEST_CASE("Eigen's matrices and tensors view each other") {
  Eigen::Matrix3d matrix{{1, 2, 3}, {4, 5, 6}, {7, 8, 9}};
  check_close(from_eigen(matrix.block(1, 0, 2, 2)), values({4, 5, 7, 8}, {2, 2}));
  from_eigen(matrix.row(0)).fill_(-1);
  CHECK(matrix.sum() == 36);
  CHECK_ERROR("const data", from_eigen(std::as_const(matrix)).fill_(0));
  CHECK_ERROR("const data", as_eigen<double>(from_eigen(std::as_const(matrix))));
  CHECK(as_eigen<const double>(from_eigen(std::as_const(matrix)).transpose(0, 1)) ==
        matrix.transpose());

  const Tensor x = Tensor::zeros({2, 3});
  as_eigen<float>(x.select(1, 2)) << 5, 6;
  check_close(x, values({0, 0, 5, 0, 0, 6}, {2, 3}));
  CHECK_ERROR("f64", as_eigen<double>(x));
  CHECK_ERROR("two axes", as_eigen<float>(x.unsqueeze(0)));
}

DEVICE_TEST("tensors pass through DLPack without a copy, and are freed once") {
  const size_t before = memory_stats(device).in_use;
  for (const DType dtype : kAllTypes) {
    Tensor x =
        Tensor::arange(24, {dtype, device}).reshape({2, 3, 4}).slice(2, 1, 3).transpose(0, 1);
    const Numbers expected = numbers_of(x);
    const void* address = x.data<void>();
    DLManagedTensor* managed = to_dlpack(std::exchange(x, {}));
    CHECK(managed->dl_tensor.device.device_type == (device.is_cpu() ? kDLCPU : kDLCUDA));
    const Tensor back = from_dlpack(managed);
    CHECK((back.data<void>() == address && back.dtype() == dtype && back.device() == device));
    CHECK(numbers_of(back) == expected);
  }
  CHECK(memory_stats(device).in_use == before);
}

TEST_CASE(
    "a foreign DLPack tensor may have an offset and no strides, and stays its owner's if refused") {
  std::array<float, 5> data{0, 1, 2, 3, 4};
  std::array<int64_t, 2> shape{2, 2};
  int deletions = 0;
  DLManagedTensor managed{{data.data(), {kDLCPU, 0}, 2, {kDLUInt, 8, 1}, shape.data(), nullptr, 4},
                          &deletions,
                          [](DLManagedTensor* self) { ++*static_cast<int*>(self->manager_ctx); }};
  CHECK_ERROR("lacks the type", from_dlpack(&managed));
  managed.dl_tensor.dtype = {kDLFloat, 32, 1};
  managed.dl_tensor.device.device_type = kDLMetal;
  CHECK_ERROR("device type 8", from_dlpack(&managed));
  CHECK(deletions == 0);
  managed.dl_tensor.device.device_type = kDLCPU;
  check_close(from_dlpack(&managed), values({1, 2, 3, 4}, {2, 2}));
  CHECK(deletions == 1);
  CHECK_ERROR("const data", to_dlpack(Tensor::from_blob(std::as_const(data).data(), {5})));
}

DEVICE_TEST("DLPack gets a null pointer for an empty tensor") {
  DLManagedTensor* managed = to_dlpack(Tensor::ones({2, 3}, device).slice(1, 1, 1));
  CHECK(managed->dl_tensor.data == nullptr);
  CHECK(from_dlpack(managed).shape() == Shape{2, 0});
}

TEST_CASE("a negative stride is taken on an axis that has one entry, and on no other") {
  std::array<float, 4> data{0, 1, 2, 3};
  std::array<int64_t, 2> shape{1, 2};
  std::array<int64_t, 2> strides{-2, 1};
  DLManagedTensor managed{
      {data.data(), {kDLCPU, 0}, 2, {kDLFloat, 32, 1}, shape.data(), strides.data(), 8},
      nullptr,
      nullptr};
  check_close(from_dlpack(&managed), values({2, 3}, {1, 2}));
  shape[0] = 2;
  CHECK_ERROR("a stride of 0 or more", from_dlpack(&managed));
}

#ifdef DLPACK_MAJOR_VERSION
TEST_CASE("versioned DLPack tensors carry whether they are read-only") {
  std::array<float, 2> data{1, 2};
  for (const Tensor& x :
       {Tensor::from_blob(data.data(), {2}), Tensor::from_blob(std::as_const(data).data(), {2})}) {
    const Tensor back = from_dlpack(to_dlpack_versioned(x));
    CHECK((back.data<void>() == data.data() && back.is_writable() == x.is_writable()));
  }
}
#endif

DEVICE_TEST("BSR arrays in order are shared, and others are sorted and summed") {
  const Tensor blocks = Tensor::arange(12, {DType::f64, device}).reshape({3, 2, 2});
  const BsrArrays arrays{integers({0, 2, 3}), integers({0, 2, 1}), blocks};
  const BlksprsTensor x = from_bsr(arrays, {4, 6});
  CHECK(x.values().data<void>() == blocks.data<void>());
  check_close(
      to_dense(x),
      values({0, 1, 0, 0, 4, 5, 2, 3, 0, 0, 6, 7, 0, 0, 8, 9, 0, 0, 0, 0, 10, 11, 0, 0}, {4, 6}));
  CHECK(layout_from_bsr({arrays.row_offsets + 1, arrays.columns + 1}, {4, 6}, 2) == x.layout());
  const BsrArrays back = to_bsr(x);
  CHECK((back.columns.dtype() == DType::i32 && back.columns.device() == device));
  CHECK(back.values.data<void>() == blocks.data<void>());
  check_close(cat({back.row_offsets, back.columns}), values({0, 2, 3, 0, 2, 1}));

  const auto unsorted = [](const Tensor& listed) {
    return from_bsr({integers({0, 3}), integers({1, 0, 1}), listed}, {2, 4});
  };
  check_close(to_dense(unsorted(blocks)), values({4, 5, 8, 10, 6, 7, 12, 14}, {2, 4}));
  check_ok(gradcheck(unsorted, blocks));
}

TEST_CASE("BSR arrays have PyTorch's batch axes, and bad ones are refused") {
  const BlksprsTensor x = BlksprsTensor::randn(Layout::random({2, 3, 16, 24}, 2, 4, 1));
  const BsrArrays arrays = to_bsr(x, DType::i64);
  CHECK(arrays.row_offsets.shape() == Shape{2, 3, 5});
  CHECK(arrays.values.shape() == Shape{2, 3, 8, 4, 4});
  CHECK(same(to_dense(from_bsr(arrays, x.shape())), to_dense(x)));

  const Tensor block = Tensor::ones({1, 2, 2});
  CHECK_ERROR("as many blocks", to_bsr(Layout::from_blocks({2, 4, 4}, 2, {{0, 0, 0}})));
  CHECK_ERROR("offsets that rise", from_bsr({integers({0, 2}), integers({0}), block}, {2, 2}));
  CHECK_ERROR("in [0, 1), got -1", from_bsr({integers({0, 1}), integers({-1}), block}, {2, 2}));
  CHECK_ERROR("row_offsets of shape", from_bsr({integers({0, 1}), integers({0}), block}, {4, 2}));
  CHECK_ERROR("values of shape",
              from_bsr({integers({0, 1}), integers({0}), Tensor::ones({3, 2, 2})}, {2, 2}));
  CHECK_ERROR("expected square blocks, got blocks of 2 x 4",
              from_bsr({integers({0, 1, 1}), integers({0}), Tensor::ones({1, 2, 4})}, {4, 4}));
}

TEST_CASE("the BSR arrays of a ragged tensor are those of its shape rounded up, with zeros") {
  const BlksprsTensor x = BlksprsTensor::ones(Layout::full({7, 7}, 4));
  const Tensor expected = Tensor::zeros({8, 8});
  expected.slice(0, 0, 7).slice(1, 0, 7) = 1;
  check_close(to_dense(from_bsr(to_bsr(x), {8, 8})), expected);
}
