// Convolutions of single images with their channels last.

// Covers `count` filters by calls of work<columns>(first).
template <typename Work>
HWY_INLINE void InPanels(int64_t count, Work work) {
  constexpr int kColumns = 2 * kTileLanes;
  int64_t first = 0;
  for (; first + kColumns <= count; first += kColumns) work.template operator()<kColumns>(first);
  if constexpr (kWide) {
    if (first < count) work.template operator()<kLine>(first);
  }
}

// Covers `count` rows in order by calls of work<rows>(first), with the largest tiles that the
// registers hold. It avoids a small last tile, which would wait for its own sums.
template <typename Work>
HWY_INLINE void InTiles(int64_t count, Work work) {
  int64_t first = 0;
  if constexpr (kWide) {
    for (; first + 9 <= count && (count - first) % 8 != 0; first += 9)
      work.template operator()<9>(first);
    for (; first + 8 <= count; first += 8) work.template operator()<8>(first);
  } else {
    for (; first + 6 <= count && first + 8 != count; first += 6) work.template operator()<6>(first);
  }
  for (; first + 4 <= count; first += 4) work.template operator()<4>(first);
  for (; first + 3 <= count; first += 3) work.template operator()<3>(first);
  for (; first < count; ++first) work.template operator()<1>(first);
}

// Adds the windows that start at `corners` in the image.
template <typename Value, int kRows, int kColumns>
HWY_INLINE void AddTaps(const ConvBlock& block, const Value* image, const int64_t* corners,
                        const float* weights, Tile<kRows, kColumns>& tile) {
  constexpr int64_t kRun = 8;
  const Value* rows[kRows];
  const auto start_at = [&](const Value* first) HWY_ATTR {
    TRAINBENCH_UNROLL
    for (int r = 0; r < kRows; ++r) {
      rows[r] = first + corners[r];
      asm("" : "+r"(rows[r]));  // Without this, GCC works out each address before every product.
    }
  };
  if (block.channels % (kRun * kInWord<Value>) != 0) {
    start_at(image);
    for (int64_t tap = 0; tap < block.taps; ++tap) {
      tile.Add(rows, block.tap_offsets[tap], weights + tap * block.filters);
    }
    return;
  }
  // Neighbouring taps are at constant distances, which take fewer instructions than an index.
  for (int64_t tap = 0; tap < block.taps; tap += kRun) {
    start_at(image + block.tap_offsets[tap]);
    TRAINBENCH_UNROLL
    for (int64_t i = 0; i < kRun; ++i, weights += block.filters)
      tile.Add(rows, i * kInWord<Value>, weights);
  }
}

template <typename Value>
void ConvolveValues(const ConvBlock& given, const Value* image, const float* weights,
                    float* result) {
  const ConvBlock block = given;  // No store can change a copy, so it stays in registers.
  InPanels(block.filters, [&]<int kColumns>(int64_t filter) HWY_ATTR {
    int64_t x = 0, y = 0;
    InTiles(block.out_height * block.out_width, [&]<int kRows>(int64_t pixel) HWY_ATTR {
      int64_t corners[kRows];
      TRAINBENCH_UNROLL
      for (int r = 0; r < kRows; ++r) {
        corners[r] = (y * block.width + x) * block.channels;
        if (++x < block.out_width) continue;
        x = 0;
        ++y;
      }
      Tile<kRows, kColumns> tile;
      AddTaps(block, image, corners, weights + filter, tile);
      tile.Store(result + pixel * block.filters + filter, block.filters);
    });
  });
}

inline void Convolve(const ConvBlock& block, Reals image, const float* weights, float* result) {
  if (image.bf16)
    return ConvolveValues(block, static_cast<const Half*>(image.data), weights, result);
  ConvolveValues(block, static_cast<const float*>(image.data), weights, result);
}

// Computes kPools neighbouring pooled pixels, of one panel of filters.
template <int kPools, int kColumns, typename Value>
HWY_INLINE void PoolPixels(const ConvBlock& block, const Value* corner, const float* weights,
                           const float* bias, float* pooled, int32_t* winners) {
  int64_t corners[4 * kPools];
  TRAINBENCH_UNROLL
  for (int r = 0; r < 4 * kPools; ++r) {
    corners[r] = (r / 2 % 2 * block.width + r / 4 * 2 + r % 2) * block.channels;
  }
  Tile<4 * kPools, kColumns> tile(bias);
  AddTaps(block, corner, corners, weights, tile);
  TRAINBENCH_UNROLL
  for (int i = 0; i < kPools * kColumns; i += kLanes) {
    const int pool = i / kColumns, column = i % kColumns;
    Maximum maximum(Zeros(), -1);
    TRAINBENCH_UNROLL
    for (int place = 0; place < 4; ++place) {
      maximum.Take(tile.sums[4 * pool + place][column / kLanes], place);
    }
    Put(maximum.best, pooled + pool * block.filters + column);
    hn::StoreU(maximum.winner, IntTag(), winners + pool * block.filters + column);
  }
}

template <typename Value>
void PoolValues(const ConvBlock& given, const Value* image, const float* weights, const float* bias,
                float* pooled, int32_t* winners) {
  const ConvBlock block = given;
  const int64_t columns = block.out_width / 2;
  for (int64_t y = 0; y < block.out_height / 2; ++y) {
    InPanels(block.filters, [&]<int kColumns>(int64_t filter) HWY_ATTR {
      const auto compute = [&]<int kPools>(int64_t x) HWY_ATTR {
        const int64_t at = (y * columns + x) * block.filters + filter;
        PoolPixels<kPools, kColumns>(block, image + 2 * (y * block.width + x) * block.channels,
                                     weights + filter, bias + filter, pooled + at, winners + at);
      };
      int64_t x = 0;
      if constexpr (kWide) {
        for (; x + 2 <= columns; x += 2) compute.template operator()<2>(x);
      }
      for (; x < columns; ++x) compute.template operator()<1>(x);
    });
  }
}

inline void ConvReluPool(const ConvBlock& block, Reals image, const float* weights,
                         const float* bias, float* pooled, int32_t* winners) {
  if (image.bf16)
    return PoolValues(block, static_cast<const Half*>(image.data), weights, bias, pooled, winners);
  PoolValues(block, static_cast<const float*>(image.data), weights, bias, pooled, winners);
}

inline void Unpool(const ConvBlock& given, const float* pooled_gradient, const int32_t* winners,
                   float* gradient, float* pairs, float* bias_gradient) {
  const ConvBlock block = given;
  const int64_t filters = block.filters, down = block.out_width * filters;
  const int64_t window[] = {0, filters, down, down + filters}, line = block.out_width / 2 * filters;
  // The pool never reads an odd last row or column.
  if (gradient && (block.out_height % 2 != 0 || block.out_width % 2 != 0)) {
    std::fill_n(gradient, block.out_height * down, 0.0F);
  }
  for (int64_t filter = 0; filter < filters; filter += kLanes) {
    Vector sum = Zeros();
    for (int64_t y = 0, at = filter; y < block.out_height / 2; ++y) {
      for (int64_t x = 0; x < block.out_width / 2; ++x, at += filters) {
        const Vector value = Get(pooled_gradient + at);
        const auto winner = hn::LoadU(IntTag(), winners + at);
        sum = hn::Add(sum, hn::IfThenZeroElse(Won(winner, -1), value));
        TRAINBENCH_UNROLL
        for (int place = 0; place < 4 && gradient; ++place) {
          Put(hn::IfThenElseZero(Won(winner, place), value),
              gradient + 2 * (y * down + x * filters) + window[place] + filter);
        }
        if (!pairs) continue;
        const auto none = hn::Zero(HalfTag());
        const Vector left = Pair(Narrow(value), none), right = Pair(none, Narrow(value));
        TRAINBENCH_UNROLL
        for (int row = 0; row < 2; ++row) {
          Put(hn::IfThenElse(Won(winner, 2 * row), left,
                             hn::IfThenElseZero(Won(winner, 2 * row + 1), right)),
              pairs + (2 * y + row) * line + x * filters + filter);
        }
      }
    }
    AddTo(sum, bias_gradient + filter);
  }
}

inline void PairUp(const float* first, const float* second, int64_t count, float* pairs) {
  ForLanes(count, [&](auto at) HWY_ATTR {
    at.Write(Pair(Narrow(at.Read(first)), Narrow(at.Read(second))), pairs);
  });
}

template <typename Value>
void AddGradientOfValues(const ConvBlock& block, const float* image, const float* gradient,
                         float* weight_gradient) {
  const int64_t filters = block.filters, width = block.out_width / kInWord<Value>;
  const int64_t channels = block.channels,
                height = block.out_height / kInWord<Value> * kInWord<Value>;
  // The gradient of a band of rows stays in the fastest cache.
  Segment rows[16];
  const int64_t band = std::min(std::ssize(rows), 1 + 4096 / (width * filters));
  Product p{.a = image,
            .a_step = channels * kInWord<Value>,
            .a_rows = block.tap_offsets,
            .b_step = filters};
  p.c_row = filters;
  for (int64_t top = 0; top < height; top += band) {
    p.segments = std::span(rows, std::min(band, height - top));
    for (int64_t y = top; y < top + band; ++y) {
      rows[y - top] = {y * block.width * channels, y * width * filters, width};
    }
    InPanels(filters, [&]<int kColumns>(int64_t filter) HWY_ATTR {
      p.b = gradient + filter;
      p.addend = p.c = weight_gradient + filter;
      InTiles(block.taps, [&]<int kRows>(int64_t tap)
                              HWY_ATTR { MultiplyTiles<kRows, kColumns, 0, Value>(p, tap, 1); });
    });
  }
}

inline void AddWeightGradient(const ConvBlock& block, bool pairs, const float* image,
                              const float* gradient, float* weight_gradient) {
  if (pairs) return AddGradientOfValues<Half>(block, image, gradient, weight_gradient);
  AddGradientOfValues<float>(block, image, gradient, weight_gradient);
}

// Calls visit(offset in the image, offset in the windows) for each pixel of each window. The first
// offset is negative in the padding.
template <typename Visit>
HWY_INLINE void ForWindowPixels(Windows w, Visit visit) {
  for (int64_t window = 0, entry = 0; window < w.rows * w.columns; ++window) {
    const int64_t top = window / w.columns * w.stride - w.pad;
    const int64_t left = window % w.columns * w.stride - w.pad;
    for (int64_t y = top; y < top + w.kernel; ++y) {
      for (int64_t x = left; x < left + w.kernel; ++x, entry += w.channels) {
        const bool inside = y >= 0 && y < w.height && x >= 0 && x < w.width;
        visit(inside ? (y * w.width + x) * w.channels : -1, entry);
      }
    }
  }
}

inline void Unfold(const Windows& windows, const float* image, float* unfolded) {
  ForWindowPixels(windows, [=, size = windows.channels](int64_t pixel, int64_t entry) HWY_ATTR {
    if (pixel < 0) return std::fill_n(unfolded + entry, size, 0.0F);
    return std::copy_n(image + pixel, size, unfolded + entry);
  });
}

inline void Fold(const Windows& windows, const float* unfolded, float* image) {
  ForWindowPixels(windows, [=, size = windows.channels](int64_t pixel, int64_t entry) HWY_ATTR {
    if (pixel < 0) return;
    int64_t i = 0;
    for (; i + kLanes <= size; i += kLanes) AddTo(Get(unfolded + entry + i), image + pixel + i);
    for (; i < size; ++i) image[pixel + i] += unfolded[entry + i];
  });
}

inline void PoolWindows(const Runs& windows, Reals image, Reals pooled, Winner* winners) {
  const int64_t channels = windows.length, size = windows.per_row;
  for (int64_t pixel = 0, end = windows.Period(); pixel < end; ++pixel) {
    const int64_t* const starts = &windows.starts[pixel * size];
    const int32_t first =
        std::find_if(starts, starts + size, [](int64_t it) { return it >= 0; }) - starts;
    for (int64_t i = 0; i < channels; i += kLanes) {
      Maximum maximum(All(-INFINITY), first);
      for (int32_t place = first; place < size; ++place) {
        if (starts[place] >= 0) maximum.Take(Read(image, starts[place] + i), place);
      }
      Write(maximum.best, pooled, pixel * channels + i);
      hn::StoreU(hn::DemoteTo(WinnerTag(), maximum.winner), WinnerTag(),
                 winners + pixel * channels + i);
    }
  }
}

inline void RouteWindows(const Runs& windows, Reals gradient, const Winner* winners, Reals image) {
  const int64_t channels = windows.length, size = windows.per_row;
  for (int64_t pixel = 0, end = windows.Period(); pixel < end; ++pixel) {
    const int64_t* const starts = &windows.starts[pixel * size];
    for (int64_t i = 0; i < channels; i += kLanes) {
      const Vector value = Read(gradient, pixel * channels + i);
      const auto winner =
          hn::PromoteTo(IntTag(), hn::LoadU(WinnerTag(), winners + pixel * channels + i));
      for (int32_t place = 0; place < size; ++place) {
        if (starts[place] < 0) continue;
        const Vector share = hn::IfThenElseZero(Won(winner, place), value);
        Write(hn::Add(share, Read(image, starts[place] + i)), image, starts[place] + i);
      }
    }
  }
}
