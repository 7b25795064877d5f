// ccache:disable, since it cannot see what .incbin reads.
#define EMBED(name, file)                                                                       \
  asm(".pushsection .rodata\n.global " #name "\n.hidden " #name "\n" #name ":\n.incbin \"" file \
      "\"\n.byte 0\n.popsection")

EMBED(kPageHtml, "page.html");
EMBED(kPageCss, "page.css");
EMBED(kPageJs, "page.js");
EMBED(kPlotlyJs, PLOTLY_JS);
