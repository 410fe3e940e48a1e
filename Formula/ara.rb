class Ara < Formula
  desc "Lets an AI agent work on your Mac within its scopes, and rolls its turns back"
  license any_of: ["MIT", "Apache-2.0"]
  head "file://#{File.expand_path("..", __dir__)}", using: :git, branch: "main" # The tapped checkout.

  depends_on "rust" => :build

  def install
    system "cargo", "install", *std_cargo_args(path: "cli")
    generate_completions_from_executable(bin/"ara", "completions")
  end

  def caveats
    <<~EOS
      To join a Hub, run the `ara enroll` command that its admin gave you.
      To work on this Mac alone, run `ara up` in a project's directory.

      After an upgrade, run `ara doctor`, so that the Keychain can ask about the new binary.
    EOS
  end

  service do
    # The names that `ara agent install` uses, so that there is never a second job.
    name macos: "ara.agent", linux: "ara-agent"
    run [opt_bin/"ara", "agent", "run", "--service"]
    keep_alive true
    # Any other type has its CPU and disk throttled, and so would every command that it runs.
    process_type :interactive
  end

  # Homebrew runs this in a sandbox, and sandboxes do not nest, so it starts no shell command.
  test do
    ENV["ARA_HOME"] = (testpath/"home").to_s

    manifest = JSON.parse(shell_output("#{bin}/ara worker manifest #{bin}/ara"))
    assert_equal (bin/"ara").sha256, manifest.dig("workers", 0, "checksum")

    (testpath/"base.json").write '{"x": 1, "y": 1}'
    (testpath/"ours.json").write '{"x": 2, "y": 1}'
    (testpath/"theirs.json").write '{"x": 1, "y": 3}'
    system bin/"ara", "merge", "base.json", "ours.json", "theirs.json"
    assert_equal({ "x" => 2, "y" => 3 }, JSON.parse((testpath/"ours.json").read))
  end
end
