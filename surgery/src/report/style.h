#pragma once

namespace tokengraft {

inline constexpr char kReportStyle[] = R"(
:root { color-scheme: light dark; --page: #f6f6f3; --card: #fff; --ink: #1b2220; --soft: #5f6b67; --line: #e1e3de;
  --old: #a3adb5; --old-fill: #eceff1; --new: #0b8a6b; --new-fill: #d3f2e7; --bad: #c2342b; --bad-fill: #fde5e2;
  --warn: #8a5a00; --warn-fill: #fcefcf; --mono: ui-monospace, "SF Mono", Menlo, Consolas, "DejaVu Sans Mono", monospace }
@media (prefers-color-scheme: dark) { :root { --page: #121615; --card: #1b211f; --ink: #e7ece9; --soft: #9aa7a2;
  --line: #2d3633; --old: #69767f; --old-fill: #2a3236; --new: #3fd1a7; --new-fill: #14483a; --bad: #ff8f85;
  --bad-fill: #4a1f1b; --warn: #f0c060; --warn-fill: #41330f } }
* { box-sizing: border-box }
body { margin: 0 auto; padding: 32px 28px 48px; max-width: 1240px; background: var(--page); color: var(--ink);
  font: 15px/1.5 Inter, system-ui, sans-serif; display: grid; grid-template-columns: minmax(0, 1fr); gap: 16px }
h1 { margin: 2px 0 4px; font-size: 28px; line-height: 1.2; letter-spacing: -.02em }
h2 { margin: 0; font-size: 15px }
p { margin: 0 }
h1, h2, p, td { overflow-wrap: anywhere }
header { display: flex; flex-wrap: wrap; gap: 8px 24px; justify-content: space-between; align-items: end; margin-bottom: 4px }
.brand { color: var(--new); font-weight: 600; font-size: 13px; letter-spacing: .04em }
.note, header p { color: var(--soft) }
.note { font-size: 13px }
section { background: var(--card); border: 1px solid var(--line); border-radius: 12px; padding: 16px 20px; min-width: 0 }
.row { display: grid; grid-template-columns: repeat(auto-fit, minmax(min(var(--least, 280px), 100%), 1fr)); gap: 16px }
main { display: contents; --least: 330px }
.pill { padding: 2px 10px; border-radius: 99px; font-size: 13px; font-weight: 600; white-space: nowrap }
.good { color: var(--new); background: var(--new-fill) }
.same { color: var(--soft); background: var(--old-fill) }
.error { color: var(--bad); background: var(--bad-fill) }
.warning { color: var(--warn); background: var(--warn-fill) }
.figure { display: flex; flex-wrap: wrap; gap: 0 10px; align-items: center; margin: 2px 0; font-size: 30px;
  letter-spacing: -.02em }
.figure .before { color: var(--soft); font-weight: 300 }
.figure .pill { margin-left: auto; letter-spacing: 0 }
.line { display: grid; grid-template-columns: 92px minmax(0, 1fr); gap: 12px; margin-top: 12px }
.line b { display: block; line-height: 1.2 }
.tokens { display: flex; flex-wrap: wrap; gap: 4px 2px; align-content: start }
.t { padding: 1px 4px; border-radius: 4px; background: var(--old-fill); white-space: pre-wrap; unicode-bidi: isolate }
.t.new { background: var(--new-fill); box-shadow: inset 0 -2px var(--new) }
.t i { color: var(--soft); font-style: normal }
.t small { color: var(--soft); font: 10px var(--mono) }
svg { display: block; width: 100%; max-height: 300px; margin-top: 10px }
svg text { fill: var(--soft); font-size: 11px }
svg .old { fill: var(--old) }
svg .new { fill: var(--new); fill-opacity: .75 }
svg .dots { fill-opacity: .55 }
.axis { stroke: var(--old) }
.grid { stroke: var(--line) }
polyline { fill: none; stroke: var(--new); stroke-linejoin: round; stroke-width: 2 }
polyline.steps { stroke-width: 1; opacity: .3 }
.marks { fill: var(--new) }
.best { stroke: var(--soft); stroke-dasharray: 4 3 }
.key::before { content: ""; display: inline-block; width: 9px; height: 9px; margin: 0 5px 0 10px; border-radius: 50%;
  background: var(--old) }
.key.new::before { background: var(--new) }
h2 .note { float: right; font-weight: 400 }
.finding { display: grid; grid-template-columns: 84px minmax(0, 1fr); gap: 20px; align-items: start; margin-top: 12px;
  padding-top: 12px; border-top: 1px solid var(--line) }
.finding .pill { text-align: center }
code { font: 600 13px var(--mono) }
table { width: 100%; margin-top: 10px; border-collapse: collapse; table-layout: fixed }
td { padding: 6px 8px 6px 0; border-top: 1px solid var(--line); vertical-align: baseline }
td:first-child { width: 64px; color: var(--soft); font: 12px var(--mono) }
.answers th { text-align: left; color: var(--soft); font-weight: 500 }
.answers td, .answers td:first-child { width: auto; display: table-cell; white-space: pre-wrap; padding-right: 20px }
td sub { margin-left: 5px; color: var(--soft); font-size: 11px; vertical-align: baseline }
summary { margin-top: 10px; color: var(--new); font-weight: 600; cursor: pointer }
@media (max-width: 640px) { body { padding: 20px 12px } .line, .finding { grid-template-columns: minmax(0, 1fr); gap: 6px }
  .finding .pill { justify-self: start } td:first-child, td:nth-child(n+5) { display: none }
  .answers tr:first-child { display: none } .answers tr { display: block; padding: 6px 0; border-top: 1px solid var(--line) }
  .answers td, .answers td:first-child { display: block; padding: 4px 0; border: 0 }
  .answers td::before { content: attr(title); display: block; color: var(--soft); font: 600 12px Inter, system-ui, sans-serif } }
)";

}  // namespace tokengraft
