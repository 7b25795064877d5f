#pragma once

// Files that the assembler embeds, each ended by a zero.
extern "C" const char kPageHtml[], kPageCss[], kPageJs[], kPlotlyJs[];
