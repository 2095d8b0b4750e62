#pragma once

#include "tokengraft/surgery/report.h"
#include "tokengraft/train/adapt.h"

namespace tokengraft {

/// Of a finished run: all but the title and the sample.
Report report_of(const AdaptResult& result, bool had_text_to_keep);

}  // namespace tokengraft
