#pragma once

#include <string_view>

namespace tokengraft {

/// ChatML's turns, with calls in the form that servers know as Hermes'. A tool's result has a role of its own, which a
/// user's message cannot imitate. llama.cpp derives its parser of calls by rendering this, so test any change there.
/// Its server fills in and reorders a tool's keys, drops "strict", joins a message's parts with line ends, and takes a
/// developer for the system. This does the same, so a model is served the prompts that it learned.
inline constexpr std::string_view kChatMl = R"jinja({%- macro text_of(content) -%}
    {%- if content is string -%}
        {{- content -}}
    {%- elif content is iterable and content is not mapping and content | length > 0
             and content | selectattr('text', 'defined') | list | length == content | length -%}
        {%- for part in content -%}
            {{- part.text + ('' if loop.last else '\n') -}}
        {%- endfor -%}
    {%- elif content is defined and content is not none -%}
        {{- content | tojson -}}
    {%- endif -%}
{%- endmacro -%}
{%- macro definition_of(tool) -%}
    {%- if tool is mapping and tool.name is defined -%}
        {{- '{"name": ' + tool.name | tojson -}}
        {{- ', "description": ' + tool.description | tojson if tool.description else '' -}}
        {{- ', "parameters": ' + tool.parameters | tojson if tool.parameters else '' -}}
        {%- for key, value in tool | items -%}
            {%- if key not in ['name', 'description', 'parameters', 'strict'] -%}
                {{- ', ' + key | tojson + ': ' + value | tojson -}}
            {%- endif -%}
        {%- endfor -%}
        {{- '}' -}}
    {%- else -%}
        {{- tool | tojson -}}
    {%- endif -%}
{%- endmacro -%}
{%- set has_system = messages | length > 0 and messages[0].role in ['system', 'developer'] -%}
{%- if has_system or tools -%}
    {{- '<|im_start|>system\n' -}}
    {%- if has_system -%}
        {{- text_of(messages[0].content) -}}
    {%- endif -%}
    {%- if tools -%}
        {{- '\n\n' if has_system else '' -}}
        {{- 'You have these tools:\n' -}}
        {%- for tool in tools -%}
            {{- definition_of(tool.function if tool.function is defined else tool) -}}
            {{- '\n' -}}
        {%- endfor -%}
        {{- 'To call one, write its "name" and "arguments" as JSON between <tool_call> and </tool_call>.' -}}
    {%- endif -%}
    {{- '<|im_end|>\n' -}}
{%- endif -%}
{%- for message in messages -%}
    {%- if not (loop.first and has_system) -%}
        {%- set content = text_of(message.content) -%}
        {{- '<|im_start|>' + ('system' if message.role == 'developer' else message.role) + '\n' -}}
        {%- if message.role == 'assistant' -%}
            {%- generation -%}
                {{- content -}}
                {%- for call in message.tool_calls or [] -%}
                    {%- set function = call.function if call.function is defined else call -%}
                    {{- '\n' if content or not loop.first else '' -}}
                    {{- '<tool_call>\n{"name": ' + function.name | tojson + ', "arguments": ' -}}
                    {{- function.arguments if function.arguments is string else (function.arguments or {}) | tojson -}}
                    {{- '}\n</tool_call>' -}}
                {%- endfor -%}
                {{- '<|im_end|>' -}}
            {%- endgeneration -%}
        {%- else -%}
            {{- content + '<|im_end|>' -}}
        {%- endif -%}
        {{- '\n' -}}
    {%- endif -%}
{%- endfor -%}
{%- if add_generation_prompt -%}
    {{- '<|im_start|>assistant\n' -}}
{%- endif -%}
)jinja";

}  // namespace tokengraft
