#include "tokengraft/io/dtype.h"
