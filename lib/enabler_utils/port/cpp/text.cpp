// Copyright (C) 2026 Intel Corporation
// SPDX-License-Identifier: Apache-2.0

#include "visual_language/views/text.hpp"

namespace ov::genai::views {

namespace {

// Minja knows these filters only as methods of strings, and takes a macro for a filter.
const std::string FILTERS = "{%- macro capitalize(text) -%}{{ text.lower().capitalize() }}{%- endmacro -%}"
                            "{%- macro title(text) -%}{{ text.title() }}{%- endmacro -%}";

// A message arrives as one string, with a native tag for each image and video.
const std::string INTO_PARTS = R"(
{%- set cut = namespace(messages=[], parts=[], has_video=false) -%}
{%- for item in messages -%}
  {%- if item.content is string and item.role != 'tool' and 'tool_calls' not in item -%}
    {%- set cut.parts = [] -%}
    {%- for between_images in item.content.split(image_tag) -%}
      {%- if not loop.first -%}
        {%- set cut.parts = cut.parts + [{'type': 'image'}] -%}
      {%- endif -%}
      {%- for piece in (between_images.split(video_tag) if video_tag else [between_images]) -%}
        {%- if not loop.first -%}
          {%- set cut.parts = cut.parts + [{'type': 'video'}] -%}
          {%- set cut.has_video = true -%}
        {%- endif -%}
        {%- if piece or not item.content -%}
          {%- set cut.parts = cut.parts + [{'type': 'text', 'text': piece}] -%}
        {%- endif -%}
      {%- endfor -%}
    {%- endfor -%}
    {%- set cut.messages = cut.messages + [{'role': item.role, 'content': cut.parts}] -%}
  {%- else -%}
    {%- set cut.messages = cut.messages + [item] -%}
  {%- endif -%}
{%- endfor -%}
{%- set messages = cut.messages -%}
{{- '' }})";

std::string definition(const std::string& name, const std::string& text) {
    return "{%- set " + name + " = " + nlohmann::json(text).dump() + " -%}";
}

}  // namespace

void adapt_chat_template(Tokenizer& tokenizer, const Description& model) {
    std::string own = tokenizer.get_chat_template();
    own = own.empty() ? model.default_chat_template : own;
    if (python::startswith(own, FILTERS)) {  // pipelines can share a tokenizer
        return;
    }
    own = model.own_chat_template.empty() ? own : model.own_chat_template;
    if (own.empty()) {
        return;
    }
    if (own.back() == '\n') {  // which Jinja drops at the end of a template
        own.pop_back();
    }
    const std::string chosen =
        model.video_chat_template.empty()
            ? own
            : "{% if cut.has_video %}" + model.video_chat_template + "{% else %}{{ '' }}" + own + "{{ '' }}{% endif %}";
    const std::string tags = definition("image_tag", model.image.native_tag) +
                             definition("video_tag", model.video ? model.video->native_tag : "");

    // Some templates take strings alone. Given parts, they fail, or print them as a list.
    const ChatHistory chat({{{"role", "user"}, {"content", model.image.native_tag + "Hello"}}});
    std::string failure = "it writes no " + model.image.tag + " for an image";
    for (const std::string& adapted : {FILTERS + tags + INTO_PARTS + chosen, FILTERS + "{{ '' }}" + own}) {
        try {
            const std::string prompt = model.before_expansion(tokenizer.apply_chat_template(chat, true, adapted));
            if (python::contains(prompt, model.image.tag) && !python::contains(prompt, "'type'")) {
                tokenizer.set_chat_template(adapted);
                return;
            }
        } catch (const std::exception& error) {
            failure = error.what();
        }
    }
    OPENVINO_THROW("The model's chat template is not supported: ", failure);
}

ExactTokenizer::ExactTokenizer(const Tokenizer& tokenizer, const std::filesystem::path& config_dir)
    : m_tokenizer(tokenizer) {
    const auto add = [&](const nlohmann::json& entry, int64_t id) {
        m_added[entry.at("content")] = {id, entry.value("lstrip", false), entry.value("rstrip", false), {}};
    };
    const nlohmann::json listed = read_json(config_dir / "added_tokens.json");
    for (const auto& entry : listed.items()) {
        add({{"content", entry.key()}}, entry.value());
    }
    const nlohmann::json declared = read_json(config_dir / "tokenizer_config.json")["added_tokens_decoder"];
    for (const auto& entry : declared.items()) {
        add(entry.value(), std::stoll(entry.key()));
    }
    const nlohmann::json stored = read_json(config_dir / "tokenizer.json")["added_tokens"];
    for (const nlohmann::json& entry : stored) {
        add(entry, entry.at("id"));
    }
}

std::optional<int64_t> ExactTokenizer::id_of(const std::string& token) const {
    return m_added.count(token) ? std::optional(m_added.at(token).id) : std::nullopt;
}

std::vector<int64_t> ExactTokenizer::converted(const std::string& text, bool add_special) {
    if (text.empty() && !add_special) {
        return {};
    }
    const ov::Tensor ids = m_tokenizer.encode(text, add_special_tokens(add_special)).input_ids;
    return {ids.data<const int64_t>(), ids.data<const int64_t>() + ids.get_size()};
}

std::map<size_t, std::string> ExactTokenizer::lost_tokens_in(const std::string& text) {
    std::map<size_t, std::string> longest, lost;
    for (const auto& [token, added] : m_added) {
        for (size_t at = text.find(token); at != std::string::npos; at = text.find(token, at + 1)) {
            longest[at] = token.size() > longest[at].size() ? token : longest[at];
        }
    }
    size_t end = 0;
    for (const auto& [at, token] : longest) {
        if (at < end) {
            continue;
        }
        end = at + token.size();
        AddedToken& added = m_added.at(token);
        if (!added.is_lost.has_value()) {
            added.is_lost = converted(token) != std::vector<int64_t>{added.id};
        }
        if (*added.is_lost) {
            lost[at] = token;
        }
    }
    return lost;
}

std::vector<int64_t> ExactTokenizer::encode(const std::string& text, bool add_special) {
    const std::map<size_t, std::string> lost = lost_tokens_in(text);
    if (lost.empty()) {
        return converted(text, add_special);
    }

    // Some tokenizers put a space before the very first word. Behind a token that is then removed, no piece is first.
    const std::string anchor = m_tokenizer.get_eos_token();
    const int64_t anchor_length = python::len(converted(anchor));
    const char* const spaces = " \t\n\r";
    std::vector<int64_t> ids;
    size_t start = 0;
    const auto add_text = [&](size_t end, bool strips_end) {
        std::string piece = text.substr(start, std::max(end, start) - start);
        piece.resize(strips_end ? piece.find_last_not_of(spaces) + 1 : piece.size());
        if (!piece.empty()) {
            python::extend(ids,
                           start == 0 ? converted(piece) : python::slice(converted(anchor + piece), anchor_length, {}));
        }
    };
    for (const auto& [at, token] : lost) {
        const AddedToken& added = m_added.at(token);
        add_text(at, added.lstrip);
        ids.push_back(added.id);
        start = at + token.size();
        start = added.rstrip ? std::min(text.find_first_not_of(spaces, start), text.size()) : start;
    }
    add_text(text.size(), false);

    if (add_special) {  // what the tokenizer puts around any text
        const std::vector<int64_t> bare = converted("a"), framed = converted("a", true);
        const auto middle = std::search(framed.begin(), framed.end(), bare.begin(), bare.end());
        OPENVINO_ASSERT(middle != framed.end(), "The tokenizer's special tokens change the text");
        ids.insert(ids.begin(), framed.begin(), middle);
        ids.insert(ids.end(), middle + bare.size(), framed.end());
    }
    return ids;
}

}  // namespace ov::genai::views
