#include <iomanip>

#include "tokengraft/core/error.h"
#include "tokengraft/io/output_name.h"
#include "tokengraft/surgery/backbone.h"
#include "tokengraft/surgery/embedding_table.h"
#include "tokengraft/surgery/embeddings_file.h"

#include "edit_flags.h"
#include "model_flags.h"

namespace tokengraft::cli {
namespace {

class Export final : public Command {
  void declare(Flags& flags) override {
    model_.declare(flags);
    output_.declare(flags, "A folder for embeddings.pt and backbone.json; with --format, a file");
    flags.add("--format", &format_, "safetensors, npy, word2vec or tsv");
    flags.add("--token", &tokens_, "With --format, write only this token's row; repeats");
    flags.add("--no-lm-head", &no_head_, "Leave the head out of embeddings.pt");
    tables_.declare(flags);
  }

  Result run() override {
    if (!format_ && !tokens_.empty())
      fail(ErrorKind::usage, "--token needs --format: embeddings.pt always holds the whole table.");
    if (!format_ && promises_format(output_.path)) {
      fail(ErrorKind::usage, "Without --format the output is a folder, but ", in_quotes(output_.path),
           " is named like a file. Pass --format, or name a folder.");
    }
    const auto model = model_.open();
    Result result{{{"output", output_.path}}, concat("Wrote ", printable(output_.path), '\n')};
    if (format_) {
      result.json["rows"] = export_embeddings(EmbeddingTable::of(model, tables_.hints()), output_.path,
                                              {*format_, tokens_, output_.write_options()});
    } else {
      save_embeddings(model, output_.path, {!no_head_, output_.write_options(), tables_.hints()});
    }
    return result;
  }

  ModelFlags model_;
  OutputFlags output_;
  TableFlags tables_;
  std::optional<std::string> format_;
  std::vector<std::string> tokens_;
  bool no_head_ = false;
};

class Import final : public Command {
  void declare(Flags& flags) override {
    flags.add("MODEL", &model_.source, "The model to load them into (default: the one in backbone.json)");
    model_.declare_options(flags);
    flags.require("--from", &folder_, "The folder that holds embeddings.pt, or a .npy or .safetensors file");
    edit_.declare(flags);
  }

  Result import_matrix() {
    if (model_.source.empty()) fail(ErrorKind::usage, "Give MODEL, the model to load ", in_quotes(folder_), " into.");
    const auto model = model_.open();
    const auto hints = edit_.tables.hints();
    const auto rows = model.tensor(find_input_table(model, hints).name).shape()[0];
    return edit_.finish({.old_rows = rows, .kept = std::vector<std::int64_t>(rows)},
                        import_embeddings(model, folder_, hints));
  }

  Result run() override {
    if (std::filesystem::is_regular_file(folder_)) return import_matrix();
    if (model_.source.empty()) model_.source = read_backbone(folder_).value_or("");
    if (model_.source.empty())
      fail(ErrorKind::usage, in_quotes(folder_), " has no backbone.json that names a model. Give MODEL.");
    check_target(edit_.output.path, edit_.output.write_options(), {std::filesystem::path(folder_) / "embeddings.pt"});
    const auto loaded = load_embeddings(model_.open(), folder_, {edit_.init, edit_.tables.hints()});
    if (!loaded) fail(ErrorKind::not_found, in_quotes(folder_), " has no embeddings.pt, so there is nothing to load.");
    return edit_.finish(loaded->resize, loaded->model);
  }

  ModelFlags model_;
  EditFlags edit_;
  std::string folder_;
};

class Stats final : public Command {
  void declare(Flags& flags) override {
    model_.declare(flags);
    output_.declare(flags, "A safetensors file for the mean and covariance", false);
    tables_.declare(flags);
  }

  Result run() override {
    const auto table = EmbeddingTable::of(model_.open(), tables_.hints());
    if (!output_.path.empty()) save_moments(table, output_.path, output_.write_options());
    const auto stats = embedding_stats(table);
    const auto token_rows = table.vocabulary.token_rows();
    return {{{"table", table.name},
             {"rows", table.values.shape()[0]},
             {"width", table.values.shape()[1]},
             {"token_rows", token_rows},
             {"min_norm", stats.min_norm},
             {"median_norm", stats.median_norm},
             {"mean_norm", stats.mean_norm},
             {"max_norm", stats.max_norm},
             {"norm_of_mean", stats.norm_of_mean},
             {"spread", stats.spread},
             {"zero_rows", stats.zero_rows}},
            concat(std::setprecision(4), printable(table.name), ": ", dtype_name(table.values.dtype()), ' ',
                   shape_text(table.values.shape()), ", of which ", token_rows, " rows belong to tokens\nnorms: least ",
                   stats.min_norm, ", median ", stats.median_norm, ", mean ", stats.mean_norm, ", greatest ",
                   stats.max_norm, "\nnorm of the mean row: ", stats.norm_of_mean, "\nspread around it: ", stats.spread,
                   "\nzero rows: ", stats.zero_rows, '\n')};
  }

  ModelFlags model_;
  OutputFlags output_;
  TableFlags tables_;
};

class Neighbors final : public Command {
  void declare(Flags& flags) override {
    model_.declare(flags);
    flags.require("--token", &token_, "The token to start from");
    flags.add("-k", &count_, "How many to list");
    tables_.declare(flags);
  }

  Result run() override {
    const auto table = EmbeddingTable::of(model_.open(), tables_.hints());
    const auto id = table.vocabulary.id_of(token_);
    Result result{{{"token", table.tokens[id]}, {"id", id}, {"neighbors", Json::array()}}};
    for (const auto& [other, token, cosine] : nearest_tokens(table, id, count_)) {
      result.json["neighbors"].push_back({{"id", other}, {"token", token}, {"cosine", cosine}});
      result.text += concat(std::fixed, std::setprecision(4), cosine, '\t', other, '\t', printable(token), '\n');
    }
    return result;
  }

  ModelFlags model_;
  TableFlags tables_;
  std::string token_;
  std::int64_t count_ = 10;
};

const Registration<Export> export_registration("embeddings export", "Write a model's embeddings");
const Registration<Import> import_registration("embeddings import", "Write a model with exported embeddings in it");
const Registration<Stats> stats_registration("embeddings stats", "Show the norms and spread of the input table");
const Registration<Neighbors> neighbors_registration("embeddings neighbors",
                                                     "List the tokens nearest to one by cosine");

}  // namespace
}  // namespace tokengraft::cli
