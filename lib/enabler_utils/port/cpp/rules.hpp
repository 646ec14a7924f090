// Copyright (C) 2026 Intel Corporation
// SPDX-License-Identifier: Apache-2.0

// What becomes of an image, in numbers and without pixels, and the arithmetic that several families share.

#pragma once

#include "visual_language/views/python_ops.hpp"

namespace ov::genai::views {}  // namespace ov::genai::views
