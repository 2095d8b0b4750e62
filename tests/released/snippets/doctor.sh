tokengraft doctor MODEL                        # exits with 1 if there is an error
tokengraft doctor MODEL --fix -o mended        # applies the safe fixes; MODEL is never changed
tokengraft doctor MODEL --adapter DIR          # the adapter, and the model as the adapter changes it
tokengraft doctor DIR                          # an adapter's folder, with the base that it names
tokengraft doctor MODEL --report report.html
