import hydra
import pace
import torch


@hydra.main(version_base=None)
def main(given):
    model = pace.Model(given.step)
    optimizer = torch.optim.AdamW(model.parameters())
    while True:
        for number, batch in enumerate(pace.marked(given, pace.loader_of(given)), 1):
            model(**batch)["loss"].backward()
            if number % given.accumulate == 0:
                optimizer.step()
                optimizer.zero_grad()


main()
